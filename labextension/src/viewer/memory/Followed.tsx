// The Memory view of a trace that was recorded with --memory.
import { useViewer } from "../context";
import { counted, duration, size } from "../format";
import { Choice } from "../parts/Choice";
import { Legend } from "../parts/Legend";
import { Place } from "../parts/Place";
import { Prose } from "../parts/Prose";
import { barColumn, type Column, Table } from "../parts/Table";
import { useChoice, useSetting } from "../parts/useSetting";
import { stringAt } from "../rows";
import type { Memory } from "../schema";
import { aliveAt, byLine, byModule, CATEGORIES, type Holding, levelAt, sum } from "./alive";
import { LevelChart } from "./LevelChart";

const MODES = ["By line", "By module", "Tensors"] as const;

export function Followed() {
  const { doc } = useViewer();
  const devices = doc.memory.map(({ device }) => device);
  const [device, setDevice] = useChoice("memory device", devices, devices[0]);
  const memory = doc.memory[devices.indexOf(device)];
  const [moment, setMoment] = useSetting(`moment on ${device}`, memory.peak);
  const [mode, setMode] = useChoice("alive", MODES, MODES[0]);
  const level = levelAt(memory, moment);
  const swatches = CATEGORIES.map(({ label, colour }, at) => ({
    label: `${label} ${size(level[at])}`,
    colour,
  }));
  const when = moment === memory.peak ? "At the peak" : `At ${duration(moment)}`;
  return (
    <div class="view">
      <div class="toolbar">
        {devices.length > 1 && <Choice options={devices} value={device} onChange={setDevice} />}
        <span class="grows">{memory.summary}</span>
      </div>
      <LevelChart memory={memory} moment={moment} onMoment={setMoment} />
      <div class="legend">
        <Legend swatches={swatches} />
      </div>
      {memory.advice.map(({ bytes, text, location }) => (
        <p key={text} class="banner note advice">
          <b>About {size(bytes)} less: </b>
          <Prose text={text} /> {location !== null && <Place location={location} />}
        </p>
      ))}
      <div class="toolbar">
        <Choice options={MODES} value={mode} onChange={setMode} />
        <span class="muted">{when}. Click the chart for another moment.</span>
        {moment !== memory.peak && (
          <button type="button" class="link" onClick={() => setMoment(memory.peak)}>
            Back to the peak
          </button>
        )}
      </div>
      {memory.listed[0] <= moment && moment <= memory.listed[1] ? (
        <Alive {...{ memory, moment, mode }} />
      ) : (
        <p class="empty">Of a long loop, only the steps around the peak are listed.</p>
      )}
    </div>
  );
}

interface AliveProps {
  memory: Memory;
  moment: number;
  mode: (typeof MODES)[number];
}

function Alive({ memory, moment, mode }: AliveProps) {
  const { doc, state, store, selected } = useViewer();
  const blocks = aliveAt(memory, moment);
  const alone = (): Holding[] =>
    blocks.map((block) => ({
      label: stringAt(doc, block.name) ?? "",
      bytes: block.bytes,
      blocks: [block],
    }));
  const items =
    mode === "Tensors" ? alone() : mode === "By line" ? byLine(blocks) : byModule(doc, blocks);
  const origin = ({ blocks: [{ made, location }] }: Holding) => {
    const line = doc.locations[location ?? -1];
    if (made === null) return "before the traced code";
    return line ? [line.label, line.text].filter(Boolean).join(": ") : "line unknown";
  };
  const kind: Column<Holding> = {
    title: "Kind",
    value: ({ blocks: [first] }) => CATEGORIES[first.category]?.label,
  };
  const count: Column<Holding> = { title: "Count", value: (x) => x.blocks.length, numeric: true };
  const shape = ({ blocks: [{ spec }] }: Holding) =>
    spec === null ? null : `${doc.specs[spec].shape} ${doc.specs[spec].dtype}`;
  const where = (item: Holding) => stringAt(doc, item.blocks[0].module) ?? origin(item);
  const columns: Column<Holding>[] = {
    "By line": [{ title: "Made at", value: origin }, kind, count],
    "By module": [{ title: "Module", value: ({ label }: Holding) => label }, count],
    Tensors: [
      { title: "Name or op", value: ({ label }: Holding) => label },
      { title: "Tensor", value: shape },
      { title: "Where", value: where },
      kind,
    ],
  }[mode];
  function pick({ label, blocks: [{ node, location }] }: Holding) {
    const module = doc.strings.indexOf(label);
    if (mode === "By module") store.select(module < 0 ? null : { kind: "module", id: module });
    else if (mode === "Tensors" && node && node.row !== null) store.selectNode(node.row, node.pass);
    else store.select(location === null ? null : { kind: "line", id: location });
  }
  function isSelected({ label, blocks: [{ node, location }] }: Holding) {
    const { selection } = state;
    if (mode === "Tensors") return node?.pass === state.pass && selected.has(node.row ?? -1);
    if (mode === "By line") return selection?.kind === "line" && selection.id === location;
    return selection?.kind === "module" && doc.strings[selection.id] === label;
  }
  const rest = sum(levelAt(memory, moment)) - sum(blocks.map(({ bytes }) => bytes));
  return (
    <>
      <Table
        key={mode}
        {...{ items, isSelected, pick }}
        sortBy="Size"
        columns={[...columns, barColumn("Size", items, ({ bytes }) => bytes, size, "memory")]}
      />
      {rest > 0 && moment === memory.peak && (
        <p class="caption">
          These are the largest {counted(blocks.length, "tensor")}. The rest hold {size(rest)}.
        </p>
      )}
    </>
  );
}
