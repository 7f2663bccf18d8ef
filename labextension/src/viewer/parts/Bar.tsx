import { UNKNOWN } from "../format";

/** The style that sets the length of a bar drawn in CSS. */
export const share = (value: number | null, most: number) =>
  `--share:${most > 0 ? ((100 * (value ?? 0)) / most).toFixed(1) : 0}%`;

interface Props {
  value: number | null;
  most: number;
  write(value: number): string;
  tone: "time" | "memory";
}

export function Bar({ value, most, write, tone }: Props) {
  if (value === null) return <span class="bar unknown">{UNKNOWN}</span>;
  return (
    <span class={`bar ${tone}`} style={share(value, most)}>
      {write(value)}
    </span>
  );
}
