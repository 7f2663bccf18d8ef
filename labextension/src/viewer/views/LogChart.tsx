// Norms on a log scale. What that cannot show gets a band of its own: NaN above, zero and None below.
import { decimal, ticks } from "../format";
import { classes } from "../graph/shapes";
import { useWidth } from "../parts/useWidth";

const [LEFT, BAND, PLOT] = [72, 18, 170];
const MOST_DOTS = 700;

export interface Point {
  x: number;
  norm: number | null;
  label: string;
  selected: boolean;
  pick(): void;
}

export interface Series {
  points: Point[];
  colour: string;
  joined: boolean;
}

/** A run of x of which only the range of norms is known. No line is drawn across it. */
export interface Stretch {
  label: string;
  first: number;
  last: number;
  least: number | null;
  greatest: number | null;
  nonfinite: number;
}

interface Props {
  title: string;
  series: Series[];
  stretches?: Stretch[];
  /** The lowest and highest x. */
  range: [number, number];
  /** The text under an x, and whether it needs to lean. */
  labelAt(x: number): string;
  leaning?: boolean;
}

const bandOf = (norm: number | null) =>
  norm === null ? "None" : norm === 0 ? "zero" : Number.isFinite(norm) ? null : "NaN, Inf";

const extremesOf = ({ least, greatest, nonfinite }: Stretch) =>
  [least, greatest, nonfinite ? Number.NaN : null].filter((norm) => norm !== null);

/** Of each stretch, the points that a reader would look for: the extremes and the odd ones. */
export function thinned(points: Point[], most: number): Point[] {
  if (points.length <= most) return points;
  const stride = Math.ceil((2 * points.length) / most);
  const kept: Point[] = [];
  for (let from = 0; from < points.length; from += stride) {
    const stretch = points.slice(from, from + stride);
    const plain = stretch
      .filter(({ norm }) => !bandOf(norm))
      .sort((a, b) => (a.norm ?? 0) - (b.norm ?? 0));
    const odd = new Map(
      stretch.filter(({ norm }) => bandOf(norm)).map((point) => [bandOf(point.norm), point]),
    );
    const wanted = new Set([
      plain[0],
      plain.at(-1),
      stretch.find(({ selected }) => selected),
      ...odd.values(),
    ]);
    kept.push(...stretch.filter((point) => wanted.has(point)));
  }
  return kept;
}

export function LogChart(props: Props) {
  const { title, series, stretches = [], range, labelAt, leaning = false } = props;
  const [first, last] = range;
  const [ref, width] = useWidth();
  const shown = series.map((one) => ({
    ...one,
    points: thinned(one.points, Math.max(60, MOST_DOTS / series.length)),
  }));
  const all = shown.flatMap(({ points }) => points);
  const norms = [...all.map(({ norm }) => norm), ...stretches.flatMap(extremesOf)];
  const logs = norms.flatMap((norm) => (bandOf(norm) ? [] : [Math.log10(norm ?? 1)]));
  const low = logs.length ? Math.floor(Math.min(...logs) - 0.05) : 0;
  const high = logs.length ? Math.ceil(Math.max(...logs) + 0.05) : 1;
  const present = new Set(norms.map(bandOf));
  const top = present.has("NaN, Inf") ? BAND + 12 : 10;
  const plot = logs.length ? PLOT : 0;
  const below = (["zero", "None"] as const).filter((band) => present.has(band));
  const bands = new Map<string, number>(
    below.map((band, at) => [band, top + plot + (at + 1) * BAND]),
  );
  if (present.has("NaN, Inf")) bands.set("NaN, Inf", BAND / 2 + 2);
  const bottom = top + plot + (below.length ? (below.length + 0.5) * BAND : 0);

  const room = width - LEFT - 16;
  const toX = (x: number) => LEFT + ((x - first + 0.5) / (last - first + 1)) * room;
  const logY = (log: number) => top + ((high - log) / (high - low)) * PLOT;
  const toY = (norm: number | null) => bands.get(bandOf(norm) ?? "") ?? logY(Math.log10(norm ?? 1));
  const whole = (values: number[]) => values.filter(Number.isInteger);
  const xs = whole(
    ticks(first, last, Math.min(Math.max(1, last - first), room / (leaning ? 24 : 70))),
  );
  const radius = all.length > 150 ? 2 : 3.5;
  const follows = (before: Point | undefined, x: number) =>
    before && !bandOf(before.norm) && !stretches.some((s) => before.x < s.first && s.first < x);
  const cover = (stretch: Stretch, upper: number, lower: number) => ({
    x: toX(stretch.first - 0.5),
    width: toX(stretch.last + 0.5) - toX(stretch.first - 0.5),
    y: toY(upper) - 1.5,
    height: toY(lower) - toY(upper) + 3,
  });

  return (
    <div ref={ref} class="chart">
      <h4>{title}</h4>
      <svg width={width} height={bottom + (leaning ? 96 : 24)} role="img" aria-label={title}>
        {logs.length > 0 &&
          whole(ticks(low, high, Math.min(high - low, 6))).map((log) => (
            <g key={log} class="tick level">
              <line x1={LEFT} x2={LEFT + room} y1={logY(log)} y2={logY(log)} />
              <text x={LEFT - 8} y={logY(log) + 4}>
                {decimal(10 ** log)}
              </text>
            </g>
          ))}
        {[...bands].map(([band, y]) => (
          <g key={band} class="tick level band">
            <rect x={LEFT} y={y - BAND / 2 + 1} width={room} height={BAND - 2} />
            <text x={LEFT - 8} y={y + 4}>
              {band}
            </text>
          </g>
        ))}
        {xs.map((x) => (
          <text
            key={x}
            class={classes({ under: true, leaning })}
            transform={`translate(${toX(x)},${bottom + 15})${leaning ? " rotate(-45)" : ""}`}
          >
            {labelAt(x)}
          </text>
        ))}
        {stretches.map((stretch) => {
          const { label, least, greatest, nonfinite } = stretch;
          const known = least !== null && greatest !== null;
          return (
            <g key={stretch.first} class="stretch">
              <title>
                {known ? `${label}\nNorms: ${decimal(least)} to ${decimal(greatest)}` : label}
              </title>
              {known && <rect {...cover(stretch, greatest, least)} />}
              {nonfinite > 0 && <rect class="broken" {...cover(stretch, Number.NaN, Number.NaN)} />}
            </g>
          );
        })}
        {shown.map(({ points, colour, joined }, at) => (
          <g key={at} class="series" style={`color:${colour}`}>
            {joined && (
              <path
                d={points
                  .map(({ x, norm }, i) =>
                    bandOf(norm)
                      ? ""
                      : `${follows(points[i - 1], x) ? "L" : "M"}${toX(x)},${toY(norm)}`,
                  )
                  .join("")}
              />
            )}
            {points.map(({ x, norm, label, selected, pick }) => (
              <circle
                key={x}
                class={classes({
                  selected,
                  broken: bandOf(norm) === "NaN, Inf",
                  absent: norm === null,
                })}
                cx={toX(x)}
                cy={toY(norm)}
                r={selected ? radius + 1.5 : radius}
                role="button"
                onClick={pick}
              >
                <title>{`${label}: ${norm === null ? "None" : decimal(norm)}`}</title>
              </circle>
            ))}
          </g>
        ))}
      </svg>
    </div>
  );
}
