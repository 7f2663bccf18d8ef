"""What each thread did in a trace, and why, in plain words."""

from collections import Counter
from dataclasses import dataclass, field
from itertools import groupby
from operator import itemgetter

from .._model import Pass, TensorSpec, Thread, TraceData
from .._model.nodes import device_of
from .._model.words import counted
from .counting import tally


@dataclass
class _Work:
    passes: int = 0
    nested_passes: int = 0
    unrecorded_passes: int = 0
    nodes: Counter[str] = field(default_factory=Counter)
    """How many it ran, by device."""
    for_others: int = 0
    phases: set[str] = field(default_factory=set)


def _work(trace: TraceData) -> dict[Thread, _Work]:
    work = {thread: _Work() for thread in trace.threads}
    for phase in trace.phases:
        work.setdefault(phase.thread, _Work()).phases.add(phase.kind)
    for run in trace.passes:
        caller = work.setdefault(run.thread, _Work())
        caller.passes += run.parent is None
        caller.nested_passes += run.parent is not None
        caller.unrecorded_passes += not run.nodes
        for thread, specs in _gradients_by_thread(run).items():
            done = work.setdefault(thread, _Work())
            for gradients, count in tally(specs).items():
                done.nodes[device_of(gradients) or "an unknown device"] += count
            done.for_others += len(specs) * (thread != run.thread)
    return work


def _gradients_by_thread(run: Pass) -> dict[Thread, list[tuple[TensorSpec | None, ...] | None]]:
    found: dict[Thread, list[tuple[TensorSpec | None, ...] | None]] = {}
    pairs = zip(run.columns.thread, run.columns.gradients, strict=True)
    for thread, stretch in groupby(pairs, itemgetter(0)):
        if thread is not None:
            found.setdefault(thread, []).extend(map(itemgetter(1), stretch))
    return found


def _devices(work: _Work) -> str:
    labelled = (f"{d} (simulated)" if d.startswith("sim:") else d for d in sorted(work.nodes))
    return " and ".join(labelled)


def thread_activity(trace: TraceData) -> dict[Thread, str]:
    """A short summary for each thread that did anything."""
    activity = {}
    for thread, work in _work(trace).items():
        parts = [
            "forward" if "forward" in work.phases else "",
            f"called {counted(work.passes, 'pass')}" if work.passes else "",
            f"{counted(work.nodes.total(), 'node')} on {_devices(work)}" if work.nodes else "",
            "optimizer" if "optimizer" in work.phases else "",
        ]
        if any(parts):
            scope = " (of the passes kept)" if trace.dropped else ""
            activity[thread] = ", ".join(filter(None, parts)) + scope
    return activity


def _sentence(thread: Thread, work: _Work) -> str | None:
    nodes = counted(work.nodes.total(), "node")
    if thread.role == "autograd device" and work.nodes:
        return (
            f"{thread.name} ran {nodes} whose gradients were on {_devices(work)}: the engine "
            "keeps one thread for each device, and a debugger does not follow it by default."
        )
    if thread.role == "reentrant pool":
        return (
            f"{thread.name} ran {nodes}: past 60 nested passes the engine goes on in a pool "
            "thread, so that the caller's stack cannot overflow."
        )
    if not work.passes:
        forward_only = "forward" in work.phases and not work.nodes
        return (
            f"{thread.name} built part of the graph but ran none of it." if forward_only else None
        )
    called = f"{thread.name} called {counted(work.passes, 'pass')}"
    if not work.nodes:
        return f"{called}." if work.unrecorded_passes else f"{called} and ran no node itself."
    why = "the engine runs these on the thread that calls it"
    if any(not device.startswith(("cpu", "meta", "lazy")) for device in work.nodes):
        why = "with the engine's threads switched off, device nodes stay with the caller too"
    return f"{called} and ran {nodes} on {_devices(work)} itself: {why}."


def explain_threads(trace: TraceData) -> list[str]:
    work = _work(trace)
    sentences = [text for thread in work if (text := _sentence(thread, work[thread]))]
    if nested := sum(done.nested_passes for done in work.values()):
        sentences.append(
            f"{counted(nested, 'pass')} started inside a node of another, which waited for it."
        )
    crossings = sum(h.kind == "gradient" for run in trace.passes for h in run.handoffs)
    unrecorded = sum(done.unrecorded_passes for done in work.values())
    if crossings:
        sentences.append(f"{counted(crossings, 'gradient')} went from one thread to another.")
    elif trace.passes and not unrecorded and not any(done.for_others for done in work.values()):
        sentences.append("No work was handed to another thread.")
    if unrecorded:
        sentences.append(
            f"Which threads ran the nodes of {counted(unrecorded, 'pass')} is unknown."
        )
    if trace.dropped:
        sentences.insert(0, "This tells only of the passes that were kept.")
    return sentences
