import { describe, expect, test } from "vitest";
import { layOut, type Rect } from "../src/viewer/graph/layout";
import { visible } from "../src/viewer/graph/visible";
import { Store } from "../src/viewer/store";
import { docOf } from "./samples";

const doc = await docOf("training-loop");
const pass = doc.passes[doc.first ?? 0];
const everyGroup = new Set(pass.groups.parent.keys());

const apart = (a: Rect, b: Rect) =>
  a.x + a.width <= b.x || b.x + b.width <= a.x || a.y + a.height <= b.y || b.y + b.height <= a.y;

describe.each([
  ["closed", new Set([0]), false],
  ["open", everyGroup, false],
  ["with views and parameters", everyGroup, true],
])("a graph %s", (_, open, everyNode) => {
  const shown = visible(doc, pass, open, everyNode);
  const { rects } = layOut(pass, shown, () => 150);
  const rectOf = (key: string) => rects.get(key) as Rect;

  test("has each node in one box", () => {
    const rows = shown.boxes.flatMap((box) => box.rows).sort((a, b) => a - b);
    expect(rows).toEqual([...pass.nodes.name.keys()]);
  });

  test("flows downwards", () => {
    expect(shown.arrows.length).toBeGreaterThan(0);
    for (const { source, target } of shown.arrows) {
      expect(rectOf(source.key).y + rectOf(source.key).height).toBeLessThan(rectOf(target.key).y);
    }
  });

  test("keeps boxes apart, each inside its own frame", () => {
    for (const box of shown.boxes) {
      const rect = rectOf(box.key);
      expect(shown.boxes.filter((other) => !apart(rect, rectOf(other.key)))).toEqual([box]);
      if (box.frame === 0) continue;
      const frame = rectOf(`group${box.frame}`);
      expect(rect.x > frame.x && rect.x + rect.width < frame.x + frame.width).toBe(true);
      expect(rect.y > frame.y && rect.y + rect.height < frame.y + frame.height).toBe(true);
    }
  });
});

test("selecting a node opens the groups around it", () => {
  const store = new Store(doc, "graph");
  for (const row of pass.order) {
    store.set({ open: new Set([0]) });
    store.selectNode(row);
    expect(visible(doc, pass, store.state.open, true).boxOf[row]).toMatchObject({
      kind: "node",
      id: row,
    });
  }
});
