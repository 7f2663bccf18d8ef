// The state of every node at one step of a replay, read off the recorded times.
import { edgesInto, startedRows } from "../rows";
import type { Pass } from "../schema";

export type Stage = "done" | "running" | "ready" | "waiting" | "skipped";

export interface Moment {
  /** The node that this step starts. */
  row: number | undefined;
  stages: Stage[];
}

/** Step 0 is before the first node, step k starts the k-th, and the last is after them all. */
export const lastStep = (pass: Pass) => startedRows(pass).length + 1;

export function momentAt(pass: Pass, step: number): Moment {
  const { start, end } = pass.nodes;
  const row: number | undefined = startedRows(pass)[step - 1];
  const now = step <= 0 ? -Infinity : (start[row] ?? Infinity);
  const finished = (at: number) => at !== row && end[at] !== null && end[at] <= now;
  const stages = start.map((time, at): Stage => {
    if (finished(at)) return "done";
    if (time !== null && time <= now) return "running";
    // A completed pass never queued the nodes that it did not need.
    if (time === null && pass.status === "completed") return "skipped";
    return edgesInto(pass)(at).every((edge) => finished(pass.edges.source[edge]))
      ? "ready"
      : "waiting";
  });
  return { row, stages };
}
