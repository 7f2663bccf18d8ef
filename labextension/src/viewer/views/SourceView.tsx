import { Fragment } from "preact";
import { useViewer } from "../context";
import { counted, duration, size, whole } from "../format";
import { Bar } from "../parts/Bar";
import { Prose } from "../parts/Prose";
import { pickable } from "../parts/Table";
import { largestOf } from "../rows";
import { Highlighted } from "./Highlighted";
import { listing } from "./listing";

const indentOf = (code: string) => code.search(/\S|$/);

export function SourceView() {
  const { doc, pass, state, store, selected, jump } = useViewer();
  const most = (key: "host" | "device" | "saved") =>
    largestOf(doc.lines.map((total) => total[key]));
  const [mostHost, mostDevice, mostSaved] = [most("host"), most("device"), most("saved")];
  const onDevice = doc.lines.some(({ device }) => device !== null);
  const chosen = new Set([...selected].map((row) => pass.nodes.location[row]));
  if (state.selection?.kind === "line") chosen.add(state.selection.id);
  const files = doc.files
    .map((file, id) => ({ file, lines: listing(doc, id) }))
    .filter(({ lines }) => lines.length > 0);
  const unplaced = doc.lines.find(({ key }) => key === null);

  return (
    <div class="view">
      <table class="source">
        {files.map(({ file, lines }, id) => (
          <tbody key={id}>
            <tr class="file">
              <th colSpan={2}>
                {file.main && file.cell !== null ? `${file.name}, the traced cell` : file.name}
              </th>
              <th class="numeric">{onDevice ? "Host time" : "Backward time"}</th>
              {onDevice && <th class="numeric">Device time</th>}
              <th class="numeric">Saved</th>
              <th class="numeric narrow">Nodes</th>
            </tr>
            {lines.map(({ number, code, location, total, notes, afterGap }) => (
              <Fragment key={number}>
                <tr
                  class={afterGap ? "after-gap" : undefined}
                  {...(location === null
                    ? {}
                    : pickable(
                        chosen.has(location),
                        () => pass && store.select({ kind: "line", id: location }),
                      ))}
                >
                  <td class="gutter">
                    {location === null ? (
                      number
                    ) : (
                      <button
                        type="button"
                        class="link"
                        title="Go to this line"
                        onClick={() => jump(location)}
                      >
                        {number}
                      </button>
                    )}
                  </td>
                  <td class="code">
                    <div style={`--hang:${indentOf(code) + 2}ch`}>
                      <span class="indent">{code.slice(0, indentOf(code))}</span>
                      <Highlighted code={code.slice(indentOf(code))} />
                    </div>
                  </td>
                  <td class="numeric">
                    {total && (
                      <Bar value={total.host} most={mostHost} write={duration} tone="time" />
                    )}
                  </td>
                  {onDevice && (
                    <td class="numeric">
                      {total && (
                        <Bar value={total.device} most={mostDevice} write={duration} tone="time" />
                      )}
                    </td>
                  )}
                  <td class="numeric">
                    {total && (
                      <Bar value={total.saved} most={mostSaved} write={size} tone="memory" />
                    )}
                  </td>
                  <td class="numeric narrow">{total && whole(total.nodes)}</td>
                </tr>
                {notes.map(({ finding, label }, at) => (
                  <tr key={at} class="remark">
                    <td />
                    <td colSpan={onDevice ? 5 : 4}>
                      <div class={`banner ${label ? "note" : finding.severity}`}>
                        <b>{finding.kind}</b>{" "}
                        {label ? `related: ${label}` : <Prose text={finding.message} />}
                      </div>
                    </td>
                  </tr>
                ))}
              </Fragment>
            ))}
          </tbody>
        ))}
      </table>
      <p class="caption">
        Each line has the backward cost of the nodes that it made in the forward pass.
        {doc.passes.length > 1 &&
          ` Times add up over ${doc.gaps.length ? "the passes that were kept" : "all passes"}; memory is the most in any one.`}
        {unplaced &&
          ` No line is known for ${counted(unplaced.nodes, "node")} (time: ${duration(unplaced.host)}).`}
      </p>
    </div>
  );
}
