"""What a timeline needs: which threads worked, and how deeply each pass is nested."""

from .._model import Handoff, Pass, Thread, TraceData
from .counting import tally


def working_threads(trace: TraceData) -> list[Thread]:
    """Callers first, then the threads that ran nodes for them, by name."""
    callers = [run.thread for run in trace.passes] + [phase.thread for phase in trace.phases]
    workers = {thread for run in trace.passes for thread in tally(run.columns.thread) if thread}
    by_name = sorted(workers, key=lambda thread: (thread.name, thread.native_id))
    return list(dict.fromkeys(callers + by_name))


def nesting_depths(trace: TraceData) -> dict[Pass, int]:
    depths: dict[Pass, int] = {}
    for run in trace.passes:
        depths[run] = 0 if run.parent is None else depths.get(run.parent, 0) + 1
    return depths


def end_of(run: Pass) -> int:
    """When the pass ended. For one that crashed, the last moment at which it was seen alive."""
    if run.duration_ns is not None:
        return run.start_ns + run.duration_ns
    times = (*run.columns.start_ns, *run.columns.end_ns)
    return max((time for time in times if time is not None), default=run.start_ns)


def handoff_times(run: Pass, handoff: Handoff) -> tuple[int, int] | None:
    """When the work left one thread, and when the other took it up."""
    source, target = handoff.from_node, handoff.to_node
    left = run.start_ns if handoff.kind in ("call", "nested") else source.end_ns if source else None
    taken = end_of(run) if handoff.kind == "return" else target.start_ns if target else None
    return None if left is None or taken is None else (left, taken)
