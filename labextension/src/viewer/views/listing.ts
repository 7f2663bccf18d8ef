import { append } from "../rows";
import type { Doc, Finding, Total } from "../schema";

const SHOWN_WHOLE_UP_TO = 40;
const CONTEXT = 2;

interface Note {
  finding: Finding;
  /** The line's part in the finding. `null` for the culprit. */
  label: string | null;
}

export interface Line {
  number: number;
  code: string;
  location: number | null;
  total?: Total;
  notes: Note[];
  afterGap: boolean;
}

/** A file's lines with what belongs beside them. Of a long file, those that matter. */
export function listing(doc: Doc, file: number): Line[] {
  const located = new Map<number, number>();
  for (const [id, at] of doc.locations.entries()) if (at.file === file) located.set(at.line, id);
  const totals = new Map(doc.lines.map((total) => [total.key, total]));
  const notes = new Map<number | null, Note[]>();
  for (const finding of doc.findings) {
    append(notes, finding.location, { finding, label: null });
    for (const { label, location } of finding.related) append(notes, location, { finding, label });
  }

  const text = doc.files[file].text?.trimEnd().split(/\r?\n/) ?? [];
  const near = (number: number) =>
    Array.from({ length: 2 * CONTEXT + 1 }, (_, at) => number - CONTEXT + at);
  const wanted =
    text.length <= SHOWN_WHOLE_UP_TO
      ? text.map((_, at) => at + 1)
      : [...located.keys()].flatMap(near);
  const numbers = [
    ...new Set([
      ...wanted.filter((number) => number >= 1 && number <= text.length),
      ...located.keys(),
    ]),
  ];
  return numbers
    .sort((a, b) => a - b)
    .map((number, at) => {
      const location = located.get(number) ?? null;
      return {
        number,
        code: text[number - 1] ?? doc.locations[location ?? -1]?.text ?? "",
        location,
        total: location === null ? undefined : totals.get(location),
        notes: (location !== null && notes.get(location)) || [],
        afterGap: at > 0 && numbers[at - 1] !== number - 1,
      };
    });
}
