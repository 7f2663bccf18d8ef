// The SVG of one lane, and of what is drawn across lanes.
import { useViewer } from "../context";
import { clip, counted, duration, whole } from "../format";
import { classes } from "../graph/shapes";
import { labelOf, stringAt } from "../rows";
import { type Block, blocks, type Lane, PHASE_HEIGHT, type Track } from "./lanes";

export const LABEL_WIDTH = 168;
const MOST_HANDOFFS = 150;

export interface Scale {
  toX(time: number): number;
  right: number;
}

interface BarProps {
  block: Block<unknown>;
  y: number;
  height: number;
  text: string;
  tip: string;
  mark: string;
  /** Where another bar begins to cover it. */
  coveredAt?: number;
  pick?(): void;
}

function Bar({ block: { left, right }, y, height, text, tip, mark, coveredAt, pick }: BarProps) {
  const width = right - left;
  const room = Math.min(right, coveredAt ?? right) - left;
  return (
    <g class={`span ${mark}`} role="button" onClick={pick}>
      <title>{tip}</title>
      <rect
        x={left}
        y={y}
        width={Math.max(1, width > 5 ? width - 1 : width)}
        height={height}
        rx={width > 8 ? 2 : 0}
      />
      {room > 34 && height > 12 && (
        <text x={left + 4} y={y + height / 2 + 3.5}>
          {clip(text, Math.floor((room - 8) / 6))}
        </text>
      )}
    </g>
  );
}

export function LaneShape({ lane, scale }: { lane: Lane; scale: Scale }) {
  const { doc } = useViewer();
  const { name, role, id } = doc.threads[lane.thread];
  const outermostFirst = lane.phases.toSorted((a, b) => a.start - b.start);
  return (
    <g class="lane">
      <line class="rule" x1={0} x2={scale.right} y1={lane.y} y2={lane.y} />
      <text class="title" x={4} y={lane.y + 21}>
        <title>{`${name}, id ${id}`}</title>
        {clip(name, 23)}
      </text>
      <text class="detail" x={4} y={lane.y + 36}>
        {clip(role, 30)}
      </text>
      {blocks(outermostFirst, scale.toX, LABEL_WIDTH, scale.right).map((block, at, all) => {
        const { kind, label, start, end } = block.span;
        return (
          <Bar
            key={at}
            block={block}
            y={lane.y + 7}
            height={PHASE_HEIGHT}
            mark={kind}
            coveredAt={all[at + 1]?.left}
            text={label ?? kind}
            tip={`${label ?? kind}: ${duration(end - start)}`}
          />
        );
      })}
      {lane.tracks.map((track) => (
        <TrackShape key={track.depth} track={track} scale={scale} />
      ))}
    </g>
  );
}

function TrackShape({ track, scale }: { track: Track; scale: Scale }) {
  const { doc, state, store, selected } = useViewer();
  const { y, height } = track;
  const inSight = <T extends { start: number; end: number }>(spans: T[]) =>
    blocks(spans, scale.toX, LABEL_WIDTH, scale.right);
  const called = doc.passes.filter(
    ({ thread, depth }) => thread === track.thread && depth === track.depth,
  );
  const chosen = track.spans.filter(({ pass, row }) => pass === state.pass && selected.has(row));
  const bars = (spans: Track["spans"], isChosen: boolean) =>
    inSight(spans).map((block, at) => {
      const { row, pass: position } = block.span;
      const pass = doc.passes[position];
      const [label, module] = [labelOf(doc, pass, row), stringAt(doc, pass.nodes.module[row])];
      const layer = label.startsWith("CheckpointFunction") && module;
      const text = layer ? layer.split(".").slice(-2).join(".") : label;
      const others = block.count > 1 && `and ${counted(block.count - 1, "more node")}: zoom in`;
      const tip = [label, module, duration(pass.nodes.host[row]), others];
      const mark = classes({
        node: true,
        nested: track.depth > 0,
        stopped: row === pass.stoppedAt,
        selected: isChosen,
      });
      return (
        <Bar
          key={at}
          {...{ block, y, height, text, mark }}
          tip={tip.filter(Boolean).join("\n")}
          pick={() => store.selectNode(row, position)}
        />
      );
    });
  return (
    <>
      {inSight(called).map((block, at) => (
        <Bar
          key={at}
          {...{ block, y, height }}
          mark={block.span.order.length ? "call" : "unseen"}
          text={block.span.order.length ? "" : block.span.label}
          tip={`Pass ${whole(block.span.number)}: ${block.span.label}`}
          pick={() => store.enter(doc.passes.indexOf(block.span))}
        />
      ))}
      <g>{bars(track.spans, false)}</g>
      <g>{bars(chosen, true)}</g>
    </>
  );
}

export function Handoffs({ lanes, scale }: { lanes: Lane[]; scale: Scale }) {
  const { doc, store } = useViewer();
  const shows = (time: number) => scale.toX(time) >= LABEL_WIDTH && scale.toX(time) <= scale.right;
  const inSight = doc.passes.flatMap(({ handoffs, depth }, position) =>
    handoffs
      .filter(({ left, taken }) => shows(left) && shows(taken))
      .map((handoff) => ({ ...handoff, depth, position })),
  );
  const stride = Math.ceil(inSight.length / MOST_HANDOFFS);
  return (
    <>
      {inSight
        .filter((_, at) => at % stride === 0)
        .map(({ kind, from, to, left, taken, wait, row, depth, position }, at) => {
          const down = to > from ? 1 : -1;
          const edgeOf = (thread: number, side: number) => {
            const { tracks, y } = lanes[thread];
            const track = tracks.find((one) => one.depth === depth) ?? { y, height: 0 };
            return track.y + (side > 0 ? track.height : 0);
          };
          const [x0, y0, x1, y1] = [
            scale.toX(left),
            edgeOf(from, down),
            scale.toX(taken),
            edgeOf(to, -down),
          ];
          const bend = (y0 + y1) / 2;
          return (
            <g
              key={at}
              class="arrow crossing handoff"
              role="button"
              onClick={() => store.selectNode(row, position)}
            >
              <title>{`${kind}: ${doc.threads[from].name} → ${doc.threads[to].name}, wait ${duration(wait)}`}</title>
              <path d={`M${x0},${y0}C${x0},${bend} ${x1},${bend} ${x1},${y1 - 6 * down}`} />
              <path class="head" d={`M${x1},${y1}l-3.5,${-7 * down}h7z`} />
            </g>
          );
        })}
    </>
  );
}

/** Without these, the threads would seem to have been idle while passes were dropped. */
export function Gaps({ scale, top, bottom }: { scale: Scale; top: number; bottom: number }) {
  const { doc } = useViewer();
  return (
    <>
      {blocks(doc.gaps, scale.toX, LABEL_WIDTH, scale.right).map((block) => (
        <Bar
          key={block.span.first}
          block={block}
          y={top}
          height={bottom - top}
          mark="unseen"
          text={block.span.label}
          tip={block.span.label}
        />
      ))}
    </>
  );
}

export function Stops({ scale, height }: { scale: Scale; height: number }) {
  const { doc } = useViewer();
  const stopped = doc.passes.filter(({ status, caller }) => status !== "completed" && !caller);
  return (
    <>
      {stopped.map(({ index, status, end }) => {
        const x = scale.toX(end);
        return (
          x >= LABEL_WIDTH &&
          x <= scale.right && (
            <g key={index} class="stop">
              <line x1={x} x2={x} y1={20} y2={height + 14} />
              <text x={x - 5} y={height + 12}>
                {status === "crashed" ? "last seen before the crash" : status}
              </text>
            </g>
          )
        );
      })}
    </>
  );
}
