import { useMemo } from "preact/hooks";
import { useViewer } from "../context";
import { largestOf } from "../rows";
import { type Label, labelFor, widthFor } from "./labels";
import { type Layout, layOut } from "./layout";
import { type Box, type Visible, visible } from "./visible";

const MOST_BOXES_WITH_EVERY_NODE = 400;

export interface Scene extends Visible, Layout {
  labels: Map<Box, Label>;
  /** Views and parameters were asked for, but are too many to draw. */
  tooMany: boolean;
}

export function useScene(): Scene {
  const { doc, pass, state } = useViewer();
  return useMemo(() => {
    let shown = visible(doc, pass, state.open, state.everyNode);
    const tooMany = state.everyNode && shown.boxes.length > MOST_BOXES_WITH_EVERY_NODE;
    if (tooMany) shown = visible(doc, pass, state.open, false);
    const brief = shown.breadth >= (pass.everyNode ? 4 : 3);
    const labels = new Map(shown.boxes.map((box) => [box, labelFor(doc, pass, box, brief)]));
    const widths = new Map([...labels].map(([box, label]) => [box, widthFor(label, box)]));
    // Where there is room, a column of equal boxes is the easiest to read.
    const widest = largestOf([...widths.values()]);
    const layout = layOut(pass, shown, (box) => (brief && widths.get(box)) || widest);
    return { ...shown, ...layout, labels, tooMany };
  }, [doc, pass, state.open, state.everyNode]);
}
