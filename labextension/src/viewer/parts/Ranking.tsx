import { clipStart, duration } from "../format";
import { largestOf } from "../rows";
import { share } from "./Bar";

interface Entry {
  label: string;
  host: number | null;
  device: number | null;
  pick(): void;
}

interface Props {
  title: string;
  entries: Entry[];
  most?: number;
  /** Whether the labels are dotted paths. */
  paths?: boolean;
}

export function Ranking({ title, entries, most = 4, paths = false }: Props) {
  const onDevice = entries.some(({ device }) => device !== null);
  const time = (entry: Entry) => (onDevice ? entry.device : entry.host);
  const shown = entries
    .filter((entry) => time(entry) !== null)
    .sort((a, b) => (time(b) ?? 0) - (time(a) ?? 0))
    .slice(0, most);
  if (shown.length === 0) return null;
  const longest = largestOf(shown.map(time));
  return (
    <section>
      <h4>{onDevice ? `${title}, by device time` : title}</h4>
      {shown.map((entry, at) => (
        <button
          key={at}
          type="button"
          class="ranked"
          style={share(time(entry), longest)}
          title={entry.label}
          onClick={entry.pick}
        >
          <span>{paths ? clipStart(entry.label, 30) : entry.label}</span>
          <span>{duration(time(entry))}</span>
        </button>
      ))}
    </section>
  );
}
