interface Props<T> {
  options: readonly T[];
  value: T;
  onChange(value: NoInfer<T>): void;
}

export function Choice<T extends string>({ options, value, onChange }: Props<T>) {
  return (
    <span class="choice">
      {options.map((option) => (
        <button
          key={option}
          type="button"
          aria-pressed={option === value}
          onClick={() => onChange(option)}
        >
          {option}
        </button>
      ))}
    </span>
  );
}
