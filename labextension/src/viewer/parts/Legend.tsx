export interface Swatch {
  label: string;
  /** A CSS colour. */
  colour?: string;
  /** A class that draws it. */
  mark?: string;
}

export function Legend({ swatches }: { swatches: Swatch[] }) {
  return (
    <>
      {swatches.map(({ label, colour, mark }) => (
        <span key={label} class="key">
          <i class={mark} style={colour ? `background:${colour}` : undefined} />
          {label}
        </span>
      ))}
    </>
  );
}
