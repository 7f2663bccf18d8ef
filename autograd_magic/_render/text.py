"""The trace as plain text: a notebook's `text/plain`, and all that a terminal shows."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice

from .._analysis.counting import tally
from .._analysis.fingerprint import fingerprint
from .._analysis.gaps import gaps
from .._analysis.ops import LEAF, op_name
from .._analysis.thread_activity import explain_threads
from .._analysis.totals import line_totals, recomputation_ns
from .._model import Finding, Pass, TraceData
from . import summary, words
from .legible import legible
from .memory import memory_lines

_MAX_PASSES = 12
_MAX_LISTED = 8
_MAX_VALUED_PASSES = 3
_MAX_HOLDINGS = 5


def as_text(trace: TraceData, *, view: str | None = None, measured: bool = False) -> str:
    """The trace as text. With `measured` it has times, which differ from run to run."""
    trace = legible(trace)
    sections = [
        [summary.headline(trace, measured=measured)],
        *(list(_finding(finding, trace)) for finding in trace.findings),
        trace.coverage,
        list(_terms(trace)),
        list(memory_lines(trace, _MAX_HOLDINGS)),
        [*_passes(trace), *map(summary.gap_label, gaps(trace)[:_MAX_PASSES])],
        list(_small_values(trace)),
        list(_slowest_lines(trace) if measured else _busiest_lines(trace)),
        explain_threads(trace) if view == "timeline" else [],
        summary.remarks(trace),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def findings_text(trace: TraceData) -> str:
    """Without the passes and the lines."""
    trace = legible(trace)
    sections = [
        [summary.headline(trace, measured=False)],
        *(list(_finding(finding, trace)) for finding in trace.findings),
        trace.coverage,
        list(memory_lines(trace, _MAX_HOLDINGS)),
        trace.notices if trace.passes else summary.remarks(trace),
    ]
    return "\n\n".join("\n".join(section) for section in sections if section)


def _finding(finding: Finding, trace: TraceData) -> Iterator[str]:
    yield summary.finding_heading(finding, trace)
    yield f"  {finding.message}"
    for label, location in finding.related.items():
        yield f"  {label}: {summary.quoted(location, trace)}"
    if named := summary.pass_of(finding, trace):
        yield f"  In {named}."
    yield f"  Fix: {finding.fix}"


def _terms(trace: TraceData) -> Iterator[str]:
    """To two digits, which are the same on most machines."""
    counts = Counter(term.pass_number for term in trace.terms)
    terms = [term for term in trace.terms if counts[term.pass_number] > 1]
    if terms:
        yield "Terms of the loss: value, gradient norm, and cosine with the rest:"
    for term in terms[:_MAX_LISTED]:
        numbers = (term.value, term.grad_norm, term.cosine and round(term.cosine, 2))
        written = "".join(f"{words.UNKNOWN if x is None else f'{x:.2g}':>9}" for x in numbers)
        yield f"{written}  {term.op or 'term'}, {summary.quoted(term.location, trace)}"


def _passes(trace: TraceData) -> Iterator[str]:
    """Lists the passes. Those that read the same are listed once."""
    entries = [(run.status == "completed", _one_pass(run, trace)) for run in trace.passes]
    if len({run.thread for run in trace.passes if run.parent is None}) > 1:
        entries.sort()  # Which thread starts first is chance.
    alike = sorted(Counter(entries).items(), key=lambda entry: entry[0][0])
    for (_, (first, *rest)), count in alike[:_MAX_PASSES]:
        yield first + (f", {count:,} times" if count > 1 else "")
        yield from rest
    if hidden := sum(count for _, count in alike[_MAX_PASSES:]):
        yield f"and {words.counted(hidden, 'more pass')}"


def _one_pass(run: Pass, trace: TraceData) -> tuple[str, ...]:
    if not run.nodes:
        first = f"{summary.pass_label(run, trace)}: {run.status}, graph not recorded"
        return (first, f"  {outcome}") if (outcome := summary.outcome(run, trace)) else (first,)
    ops = Counter(map(op_name, run.columns.name))
    commonest = sorted(ops.items(), key=lambda entry: (-entry[1], entry[0]))
    parameters = [name for name in run.columns.parameter if name]
    threads = sorted({words.thread_role(thread) for thread in tally(run.columns.thread) if thread})
    size = f"{words.counted(len(run.nodes), 'node')}, {words.counted(len(run.edges), 'edge')}"
    details = [
        summary.outcome(run, trace),
        _listed("ops", [f"{name} {words.TIMES}{count:,}" for name, count in commonest]),
        _listed("leaves", sorted(parameters), most=4),
        # How far an interrupted pass got is chance, and so are the threads that it reached.
        _listed("ran on", threads) if run.status != "interrupted" else None,
    ]
    return (
        f"{summary.pass_label(run, trace)}: {run.status}, {size}, graph {fingerprint(run)}",
        *(f"  {detail}" for detail in details if detail),
    )


def _small_values(trace: TraceData) -> Iterator[str]:
    """Of a lesson's few tiny graphs, to four digits, which are the same on most machines."""
    is_tiny = len(trace.passes) <= _MAX_VALUED_PASSES and not trace.dropped
    # Random ones would fail nbval on every run.
    is_seeded = "manual_seed" in trace.sources.get(trace.main_file or "", "")
    passes = [run for run in trace.passes if is_tiny and run.has_typed_inputs is not None]
    steady = [run for run in passes if is_seeded or run.has_typed_inputs]
    leaves = (x for run in steady for x in run.nodes if x.name == LEAF)
    rows = [(x.parameter or "a leaf", x.grad_values[0]) for x in leaves if x.grad_values]
    if rows := [(name, values) for name, values in rows if values]:
        yield "Gradients that reached the leaves:"
    for name, values in sorted(rows, key=lambda row: row[0]):
        yield f"  {name}: {', '.join(f'{x + 0.0:.4g}' for x in values or ())}"


def _listed(label: str, items: list[str], most: int = _MAX_LISTED) -> str | None:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return f"{label}: {', '.join(items[:most])}{rest}" if items else None


def _busiest_lines(trace: TraceData) -> Iterator[str]:
    nodes = tally([line for run in trace.passes for line in run.columns.location])
    ranked = sorted((-count, summary.quoted(line, trace)) for line, count in nodes.items())
    if ranked:
        yield "Lines with the most nodes:"
    for count, line in ranked[:_MAX_LISTED]:
        yield f"  {-count:>7,}  {line}"


def _slowest_lines(trace: TraceData) -> Iterator[str]:
    totals = line_totals(trace)
    if totals:
        yield "Slowest lines in backward:"
    if again := recomputation_ns(trace.passes):
        yield f"  {words.duration(again):>8}  for checkpoints to compute their blocks again"
    for line, total in islice(totals.items(), _MAX_LISTED):
        times = f"{words.duration(total.host_ns):>8}"
        if total.device_ns is not None:
            times += f" host, {words.duration(total.device_ns):>8} device"
        yield f"  {times}  {words.counted(total.nodes, 'node'):>12}  {summary.quoted(line, trace)}"
