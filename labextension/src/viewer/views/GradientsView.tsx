import { useMemo } from "preact/hooks";
import { Chart, type Point } from "../chart/Chart";
import { coloursFor } from "../chart/colours";
import { useViewer } from "../context";
import { clipMiddle, decimal, toNumber, whole } from "../format";
import { Choice } from "../parts/Choice";
import { Legend } from "../parts/Legend";
import { NoGraph } from "../parts/NoGraph";
import { Table } from "../parts/Table";
import { useChoice } from "../parts/useSetting";
import { isLeaf, labelOf, startedRows } from "../rows";

const MODES = ["By layer", "Along the pass", "Across passes"] as const;
const NONE = "None means that no gradient arrived, or that its values could not be read.";
const NOT_KEPT = { label: "passes not kept: the range of all leaves' joint norm", mark: "stretch" };

export function GradientsView() {
  const { doc, pass } = useViewer();
  const [mode, setMode] = useChoice(
    "gradients",
    MODES,
    pass.leaves.some(({ row }) => pass.nodes.ran[row]) ? MODES[0] : MODES[1],
  );
  if (doc.light)
    return (
      <p class="empty">A light trace does not measure gradients. Trace again without --light.</p>
    );
  if (doc.specs.some(({ device }) => device === "meta") && pass.nodes.norm.every((x) => x === null))
    return <p class="empty">Gradients on the meta device have no values to measure.</p>;
  const isBare = pass.order.length === 0;
  const Body = {
    "By layer": isBare ? NoGraph : ByLayer,
    "Along the pass": isBare ? NoGraph : AlongThePass,
    "Across passes": AcrossPasses,
  }[mode];
  return (
    <div class="view">
      <div class="toolbar">
        <Choice options={MODES} value={mode} onChange={setMode} />
      </div>
      <Body />
    </div>
  );
}

function usePoint() {
  const { pass, store, selected } = useViewer();
  return (row: number, x: number, label: string): Point => ({
    x,
    label,
    value: toNumber(pass.nodes.norm[row]),
    selected: selected.has(row),
    pick: () => store.selectNode(row),
  });
}

function ByLayer() {
  const { doc, pass, store, selected } = useViewer();
  const point = usePoint();
  const leaves = useMemo(
    () => pass.leaves.toReversed().map((leaf, at) => ({ ...leaf, at })),
    [pass],
  );
  const { ran, norm, gradients } = pass.nodes;
  const points = leaves
    .filter(({ row }) => ran[row])
    .map(({ row, at, name }) => point(row, at, name));
  const written = (row: number) =>
    ran[row] === false
      ? "did not run"
      : ran[row] && norm[row] === null
        ? "None"
        : decimal(norm[row]);
  return (
    <>
      {points.length > 0 && (
        <Chart
          title="Each leaf's gradient norm, from the input to the loss"
          series={[{ points, colour: "var(--accent)", joined: false }]}
          range={[0, leaves.length - 1]}
          labelAt={(x) => clipMiddle(leaves[x].short, 19)}
          leaning
        />
      )}
      {points.some((one) => one.value === null) && <p class="caption">{NONE}</p>}
      <Table
        items={leaves}
        sortBy="#"
        isSelected={({ row }) => selected.has(row)}
        pick={({ row }) => store.selectNode(row)}
        columns={[
          { title: "#", value: ({ at }) => at + 1, numeric: true, rising: true },
          { title: "Leaf", value: ({ name }) => name },
          {
            title: "Shape",
            value: ({ row }) => doc.specs[gradients[row]?.[0] ?? -1]?.shape ?? null,
          },
          {
            title: "Norm",
            value: ({ row }) => toNumber(norm[row]),
            show: ({ row }) => written(row),
            numeric: true,
          },
        ]}
      />
    </>
  );
}

function AlongThePass() {
  const { doc, pass } = useViewer();
  const point = usePoint();
  const points = startedRows(pass).flatMap((row, at) =>
    isLeaf(doc, pass, row) ? [] : [point(row, at + 1, labelOf(doc, pass, row))],
  );
  if (points.length === 0) return <p class="empty">No op of this pass is known to have run.</p>;
  return (
    <>
      <Chart
        title="The norm of the gradient that reached each op, in the engine's order"
        series={[{ points, colour: "var(--accent)", joined: true }]}
        range={[1, startedRows(pass).length]}
        labelAt={whole}
      />
      {pass.folded && <p class="caption">Each folded box counts once, with its largest norm.</p>}
      {points.some(({ value }) => value === null) && <p class="caption">{NONE}</p>}
    </>
  );
}

function AcrossPasses() {
  const { doc, pass, store, selected } = useViewer();
  const { series: all, leafCount } = doc.history;
  if (all.length === 0)
    return (
      <p class="empty">
        No leaf got a gradient in more than one pass. Trace several steps to compare them.
      </p>
    );
  const chosen = pass.leaves.find(({ row }) => selected.has(row))?.name;
  const { colours, swatches } = coloursFor(all.map(({ name }) => name));
  const show = (number: number, name: string) => {
    const position = doc.passes.findIndex((other) => other.number === number);
    const leaf = doc.passes[position]?.leaves.find((other) => other.name === name);
    if (leaf) store.selectNode(leaf.row, position);
  };
  const series = all.map(({ name, passes, norms }, at) => ({
    joined: true,
    colour: colours[at],
    points: passes.map((index, i) => ({
      x: index + 1,
      value: toNumber(norms[i]),
      label: `${name}, pass ${whole(index + 1)}`,
      selected: name === chosen,
      pick: () => show(index + 1, name),
    })),
  }));
  const last = Math.max(...all.map(({ passes }) => passes.at(-1) ?? 0)) + 1;
  return (
    <>
      <Chart
        title="Each leaf's gradient norm, pass by pass"
        series={series}
        stretches={doc.dropped}
        range={[1, last]}
        labelAt={(x) => `pass ${whole(x)}`}
      />
      <div class="legend">
        <Legend swatches={swatches} />
        {doc.dropped.length > 0 && <Legend swatches={[NOT_KEPT]} />}
        {all.length < leafCount && (
          <span>{`An even sample: ${all.length} of ${whole(leafCount)} leaves`}</span>
        )}
      </div>
    </>
  );
}
