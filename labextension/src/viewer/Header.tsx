import { Fragment } from "preact";
import { useState } from "preact/hooks";
import { useViewer } from "./context";
import { capitalised, counted, whole } from "./format";
import { Place } from "./parts/Place";
import { Prose } from "./parts/Prose";
import type { Finding } from "./schema";

const FINDINGS_AT_FIRST = 3;

export function Header() {
  const { doc, pass } = useViewer();
  const [all, setAll] = useState(false);
  const findings = all ? doc.findings : doc.findings.slice(0, FINDINGS_AT_FIRST);
  return (
    <header>
      <div class="headline">
        <strong>
          {doc.headline.split(/(?<= ·) /).map((part, at) => (
            <Fragment key={at}>
              {at > 0 && " "}
              <span>{part}</span>
            </Fragment>
          ))}
        </strong>
        {doc.passes.length > 1 && <PassPicker />}
      </div>
      {findings.map((finding, at) => (
        <FindingCard key={at} finding={finding} />
      ))}
      {findings.length < doc.findings.length && (
        <button type="button" class="link more" onClick={() => setAll(true)}>
          Show {counted(doc.findings.length - findings.length, "more finding")}
        </button>
      )}
      {doc.coverage.length > 0 && (
        <div class="banner note coverage">
          {doc.coverage.map((sentence) => (
            <p key={sentence}>
              <Prose text={sentence} />
            </p>
          ))}
        </div>
      )}
      {pass?.outcome && (
        <p class={`banner ${pass.status === "interrupted" ? "warning" : "error"}`}>
          <Prose text={pass.outcome} />
        </p>
      )}
      {[...doc.remarks, ...(doc.reduced ? [doc.reduced] : [])].map((remark) => (
        <p key={remark} class="banner note">
          {remark}
        </p>
      ))}
    </header>
  );
}

function PassPicker() {
  const { doc, state, store } = useViewer();
  const kept = doc.passes.map(({ number, label, total, status }, position) => {
    const size = total.nodes ? counted(total.nodes, "node") : "graph not recorded";
    const ending = status === "completed" ? "" : `, ${status}`;
    const kinds = doc.findings
      .filter(({ place, severity }) => place?.pass === position && severity !== "note")
      .map(({ kind }) => kind);
    const mark = kinds.length ? ` ⚠ ${[...new Set(kinds)].join(", ")}` : "";
    return { number, position, text: `Pass ${whole(number)}: ${label}, ${size}${ending}${mark}` };
  });
  const dropped = doc.gaps.map(({ first, label }) => ({
    number: first,
    position: -1,
    text: label,
  }));
  return (
    <select
      aria-label="Pass"
      value={state.pass}
      onChange={(event) => store.enter(Number(event.currentTarget.value))}
    >
      {[...kept, ...dropped]
        .sort((a, b) => a.number - b.number)
        .map(({ number, position, text }) => (
          <option key={number} value={position} disabled={position < 0}>
            {text}
          </option>
        ))}
    </select>
  );
}

function FindingCard({ finding }: { finding: Finding }) {
  const { store } = useViewer();
  const { place, pass } = finding;
  const goes = place && (pass ?? (place.row === null ? null : "the graph"));
  return (
    <div class={`banner finding ${finding.severity}`}>
      <div>
        <b class="severity">{capitalised(finding.severity)}</b> <b>{finding.kind}</b>
        {finding.location !== null && (
          <>
            {" at "}
            <Place location={finding.location} withCode before={() => store.visit(finding)} />
          </>
        )}{" "}
        {goes ? (
          <button type="button" class="link" onClick={() => store.visit(finding)}>
            Show in {goes}
          </button>
        ) : (
          pass && <span class="muted">in {pass}</span>
        )}
      </div>
      <p>
        <Prose text={finding.message} />
      </p>
      {finding.related.map(({ label, location }) => (
        <div key={label}>
          <span class="muted">{label}: </span>
          <Place location={location} withCode />
        </div>
      ))}
      <p>
        <b>Fix:</b> <Prose text={finding.fix} />
      </p>
    </div>
  );
}
