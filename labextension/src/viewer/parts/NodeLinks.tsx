import type { ComponentChildren } from "preact";
import { useViewer } from "../context";
import { clipStart, whole } from "../format";
import { labelOf } from "../rows";

const MOST_LINKS = 6;

interface Props {
  title: string;
  rows: number[];
  /** What to write after the link at a position. */
  note?: (at: number) => ComponentChildren;
}

export function NodeLinks({ title, rows, note }: Props) {
  const { doc, pass, store } = useViewer();
  if (rows.length === 0) return null;
  return (
    <>
      <h4>{title}</h4>
      <ul class="links" aria-label={title}>
        {rows.slice(0, MOST_LINKS).map((row, at) => (
          <li key={at}>
            <button type="button" class="link" onClick={() => store.selectNode(row)}>
              {clipStart(labelOf(doc, pass, row), 36)}
            </button>{" "}
            <span class="muted">{note?.(at)}</span>
          </li>
        ))}
        {rows.length > MOST_LINKS && (
          <li class="muted">and {whole(rows.length - MOST_LINKS)} more</li>
        )}
      </ul>
    </>
  );
}
