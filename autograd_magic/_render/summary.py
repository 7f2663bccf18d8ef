"""The sentences that head every display of a trace."""

import re

from .._analysis.counting import tally
from .._analysis.gaps import dropped_count
from .._analysis.totals import known_sum, recomputation_ns
from .._analysis.whole_passes import block_of, is_of_checkpoint
from .._model import DroppedPasses, Finding, Location, Pass, Thread, TraceData
from . import words

NO_BACKWARD = "No backward pass ran, so there is no graph to show."
SEE_ALL = 'For all of it, add --save trace.html to the magic, or call trace.save("trace.html").'
NOT_RECORDED = "This pass's graph was not recorded."
NO_STEPS = "No update was seen. Trace a loop that steps an optimizer to get its curves."

_STARTS_A_SCRIPT = re.compile(
    r"^[ \t]*!.{0,200}?(python|torchrun|accelerate|deepspeed|\.py\b)", re.M
)
_MAX_SEARCHED = 20
"""A finding that quotes an error comes among the first."""


def devices_of(passes: list[Pass]) -> list[str]:
    distinct = {specs for run in passes for specs in tally(run.columns.gradients) if specs}
    return sorted({spec.device for specs in distinct for spec in specs if spec})


def threads_of(passes: list[Pass]) -> set[Thread]:
    workers = {thread for run in passes for thread in tally(run.columns.thread) if thread}
    return workers | {run.thread for run in passes}


def headline(trace: TraceData, *, measured: bool) -> str:
    """One line. Without `measured` it is the same on every run."""
    passes = trace.passes
    if not passes:
        return NO_BACKWARD
    calls = words.counted(len(passes) + dropped_count(trace), "backward pass")
    recorded = [run for run in passes if run.nodes]
    if not recorded:
        return f"{calls} · graph not recorded"
    nodes = words.counted(sum(len(run.nodes) for run in passes), "node")
    is_partial = bool(trace.dropped) or len(recorded) < len(passes)
    parts = [calls, f"{len(recorded):,} kept in full: {nodes}" if is_partial else nodes]
    if measured:
        parts += [*_costs(passes), words.counted(len(threads_of(passes)), "thread")]
    if devices := devices_of(passes):
        parts.append(words.shortened(", ".join(map(words.device, devices)), 400))
    if rank := trace.environment.get("rank"):
        parts.append(f"rank {rank}")
    elif ranks := trace.environment.get("ranks"):
        parts.append(words.counted(ranks.count(",") + 1, "rank"))
    return " · ".join(parts)


def _costs(passes: list[Pass]) -> list[str]:
    outermost = [run.columns for run in passes if run.parent is None]
    host_ns = known_sum(known_sum(columns.duration_ns) for columns in outermost)
    device_ns = known_sum(known_sum(columns.device_ns) for columns in outermost)
    costs = ["time unknown" if host_ns is None else f"{words.duration(host_ns)} in nodes"]
    if device_ns is not None:
        costs = [f"{costs[0]} on the host", f"{words.duration(device_ns)} on devices"]
    if again := recomputation_ns(passes):
        costs.append(f"{words.duration(again)} recomputing")
    saved = [sum(s.nbytes for s in run.saved) for run in passes if run.saved is not None]
    if saved:
        costs.append(f"{'up to ' * (len(passes) > 1)}{words.size(max(saved))} saved")
    return costs


def pass_label(run: Pass, trace: TraceData) -> str:
    call = "backward()" if run.kind == "backward" else "autograd.grad()"
    where = f" at {words.place(run.location, trace)}" if run.location else ""
    if trace.environment.get("ranks"):
        where += f" on {run.thread.name.partition(':')[0]}"
    return f"{'nested ' * (run.parent is not None)}{call}{where}"


def numbered_label(run: Pass, trace: TraceData) -> str:
    return f"Pass {run.number:,}: {named_label(run, trace)}"


def named_label(run: Pass, trace: TraceData) -> str:
    """A checkpoint's pass goes by its block, since one line may start them all."""
    block = block_of(run) if is_of_checkpoint(run) else None
    return f"nested backward() in {block}" if block else pass_label(run, trace)


def quoted(location: Location | None, trace: TraceData) -> str:
    text = f": {words.shortened(location.text, 100)}" if location and location.text else ""
    return words.place(location, trace) + text


def finding_heading(finding: Finding, trace: TraceData) -> str:
    where = f" at {quoted(finding.location, trace)}" if finding.location else ""
    return f"{finding.severity.capitalize()} [{finding.kind}]{where}"


def picture_title(run: Pass, finding: Finding | None, trace: TraceData) -> str:
    """Which pass a picture is of, and what went wrong in it. Empty if there is nothing to say."""
    parts = [numbered_label(run, trace)] if len(trace.passes) > 1 else []
    if finding is not None:
        parts.append(finding_heading(finding, trace))
    return "\n".join(words.shortened(part, 110) for part in parts)


def pass_of(finding: Finding, trace: TraceData) -> str | None:
    """Unless there is only one."""
    is_worth_saying = finding.pass_number is not None and len(trace.passes) > 1
    return f"pass {finding.pass_number:,}" if is_worth_saying else None


def gap_label(gap: DroppedPasses) -> str:
    """What is known of passes that were not kept."""
    span = f"Pass {gap.first:,}" if gap.count == 1 else f"Passes {gap.first:,} to {gap.last:,}"
    facts = [
        f"{span}: not kept",
        f"{gap.unfinished:,} did not complete" if gap.unfinished else "",
        f"{gap.nonfinite:,} gave a leaf NaN or Inf" if gap.nonfinite else "",
    ]
    return ", ".join(filter(None, facts))


def mark_label(findings: list[Finding]) -> str:
    """For those that showed at one step."""
    return words.shortened(", ".join(dict.fromkeys(x.kind for x in findings)), 60)


def outcome(run: Pass, trace: TraceData) -> str | None:
    """How a pass ended, unless it completed."""
    if run.status == "completed":
        return None
    sentence = run.status.capitalize()
    if run.stopped_at is not None:
        relation = "at" if run.status == "interrupted" else "in"
        sentence += f" {relation} {words.node_label(run.nodes[run.stopped_at], trace)}"
    error = (run.error or "").removeprefix("KeyboardInterrupt").removeprefix(": ")
    if not error or any(error in finding.message for finding in trace.findings[:_MAX_SEARCHED]):
        return sentence + "."
    if run.status == "interrupted":
        # A stop's message names its node, and says what became of the gradients: keep it all.
        return f"Interrupted. {' '.join(error.split())}"
    return f"{sentence}: {_first_line(error)}"


def _first_line(error: str) -> str:
    return words.shortened(error.partition("\n")[0].partition(" Hint:")[0], 400)


def remarks(trace: TraceData) -> list[str]:
    """What a reader must know to judge the rest."""
    notes = list(trace.notices)
    if trace.error and all(run.status == "completed" for run in trace.passes):
        notes.insert(0, f"The code ended early with {_first_line(trace.error)}")
    elif not trace.passes and _STARTS_A_SCRIPT.search(trace.sources.get(trace.main_file or "", "")):
        notes.append(
            "A script that `!` starts runs in another process, which is not traced. Use "
            "`%run train.py` here, or `autograd-magic run train.py` in a shell."
        )
    elif not trace.passes:
        notes.append("Include the call of backward() or torch.autograd.grad() in the traced code.")
    if trace.light and trace.passes:
        notes.append("This is a light trace: gradient sizes and saved memory were not measured.")
    return notes
