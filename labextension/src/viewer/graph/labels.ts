import { clamp, counted } from "../format";
import { labelOf, nameOf, opOf, stringAt, totalOf } from "../rows";
import type { Doc, Pass } from "../schema";
import { textWidth } from "./fonts";
import type { Box } from "./visible";

export interface Pill {
  text: string;
  row: number | null;
}

export interface Label {
  title: string;
  detail: string;
  pills: Pill[];
}

export const pillWidth = ({ text }: Pill) => textWidth(text, "pill") + 10;

/** With `brief`, for a graph that is short of width, it says no more than it must. */
export function labelFor(doc: Doc, pass: Pass, box: Box, brief: boolean): Label {
  const { nodes, groups } = pass;
  if (box.kind === "group" || nodes.count[box.id] > 1) {
    const title = doc.strings[box.kind === "group" ? groups.label[box.id] : nodes.title[box.id]];
    const leaves = box.leaves.size && !brief ? ` · ${counted(box.leaves.size, "parameter")}` : "";
    return { title, detail: counted(totalOf(pass, box.rows).nodes, "node") + leaves, pills: [] };
  }
  const [title, name] = [doc.strings[nodes.title[box.id]], nameOf(doc, pass, box.id)];
  const location = doc.locations[nodes.location[box.id] ?? -1];
  const code =
    nodes.module[box.id] === null && location?.text && !brief ? `: ${location.text}` : "";
  const leaves = [...box.leaves];
  // An op from before recording began has no line, but its parameters still say where it is.
  const owner = leaves.length ? stringAt(doc, nodes.module[leaves[0]]) : null;
  const origin =
    stringAt(doc, nodes.region[box.id]) ??
    (location ? `line ${location.line}${code}` : (owner ?? ""));
  const pills: Pill[] =
    leaves.length > 2
      ? [{ text: counted(leaves.length, "parameter"), row: null }]
      : leaves
          .map((row) => ({ row, text: shortName(doc, pass, row) }))
          .sort((a, b) => b.text.localeCompare(a.text));
  if (title !== name) return { title, detail: brief && pills.length ? "" : opOf(name), pills };
  return { title: brief ? opOf(name) : name, detail: brief && pills.length ? "" : origin, pills };
}

function shortName(doc: Doc, pass: Pass, row: number): string {
  if (pass.nodes.parameter[row] === null) return "leaf";
  return (labelOf(doc, pass, row).split(".").at(-1) ?? "").slice(0, 12);
}

export function widthFor({ title, detail, pills }: Label, box: Box): number {
  const top = textWidth(title, "title") + textWidth("00.0 ms", "small") + 8;
  const bottom = pills.reduce(
    (sum, pill) => sum + pillWidth(pill) + 3,
    textWidth(detail.slice(0, 26), "small"),
  );
  return clamp(Math.ceil(Math.max(top, bottom)) + (box.kind === "group" ? 33 : 22), 96, 270);
}
