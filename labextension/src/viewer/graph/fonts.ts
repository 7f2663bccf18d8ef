// Text in SVG neither wraps nor clips itself, so it is measured first. The sizes are graph.css's.
const FAMILY = 'system-ui, -apple-system, "Segoe UI", sans-serif';
const FONTS = { title: "600 12px", frame: "600 10.5px", small: "10.5px", pill: "9.5px" };
type Font = keyof typeof FONTS;

const ruler =
  typeof OffscreenCanvas === "undefined" ? null : new OffscreenCanvas(1, 1).getContext("2d");

export function textWidth(text: string, font: Font): number {
  if (!ruler) return text.length * 7;
  ruler.font = `${FONTS[font]} ${FAMILY}`;
  return ruler.measureText(text).width;
}

/** `text`, shortened with `cut` until it fits in `room` pixels. */
export function fitted(
  text: string,
  font: Font,
  room: number,
  cut: (text: string, most: number) => string,
): string {
  const width = textWidth(text, font);
  if (width <= room) return text;
  let most = Math.floor((text.length * room) / width);
  while (most > 2 && textWidth(cut(text, most), font) > room) most--;
  return most > 2 ? cut(text, most) : "";
}
