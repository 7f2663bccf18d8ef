"""Collects the passes and phases of one recording into a trace."""

import sys
from threading import get_native_id
from time import perf_counter_ns

from ..engine.faults import Shield
from ..engine.live_pass import LivePass, PassWatcher
from ..model import Pass, Phase, Thread, TraceData
from ..model.records import PhaseKind
from ..process.identity import this_thread
from .described import DescribedPass
from .environment import environment
from .facts.collector import Collector
from .pass_recorder import PassRecorder, describe_error
from .session import Listener, Session
from .sources import Sources

_MAX_NOTICES = 20


class Tracer(Listener):
    nearness = 100  # So that no other watcher's work falls inside a node's time.

    def __init__(self, trace: TraceData, mute: frozenset[str]) -> None:
        self._mute = mute
        self._trace = trace
        self._origin_ns = perf_counter_ns()
        self._threads: dict[int, Thread] = {get_native_id(): this_thread()}
        self._running: dict[LivePass, Pass] = {}
        self._collector: Collector | None = None

    def joined(self, session: Session) -> None:
        self._collector = Collector(session, self._trace.light)

    def leaving(self, session: Session) -> None:
        if self._collector is not None:
            self._collector.stop(sys._getframe())

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        live = described.live
        recorder = PassRecorder(
            described,
            self._running.get(live.parent) if live.parent else None,
            self._threads,
            self._origin_ns,
            self._trace.light,
            self.notice,
            finished=lambda: self._running.pop(live, None),
        )
        self._running[live] = recorder.result
        self._trace.passes.append(recorder.result)
        if self._collector is not None:
            with Shield(self.notice, "the facts behind findings"):
                before, after = self._collector.watch(described, recorder.result)
                return [before, recorder, after]
        return [recorder]

    def phase_changed(self, kind: PhaseKind | None) -> None:
        if get_native_id() not in self._threads:
            self._threads[get_native_id()] = this_thread()

    def phase_ended(
        self, kind: PhaseKind, native_id: int, start_ns: int, end_ns: int, label: str | None
    ) -> None:
        thread = self._threads.get(native_id)
        if thread is not None and start_ns >= self._origin_ns:
            start = start_ns - self._origin_ns
            self._trace.phases.append(Phase(kind, thread, start, end_ns - start_ns, label))

    def notice(self, message: str) -> None:
        notices = self._trace.notices
        if message not in notices and len(notices) < _MAX_NOTICES:
            notices.append(message)

    def finish(self, sources: Sources, error: BaseException | None) -> None:
        trace = self._trace
        trace.duration_ns = perf_counter_ns() - self._origin_ns
        self._leave_out_running_passes()
        trace.passes.sort(key=lambda run: run.start_ns)
        trace.phases.sort(key=lambda phase: phase.start_ns)
        trace.threads = list(self._threads.values())
        trace.sources = dict(sources.texts)
        if any(_has_unseen_nodes(run) for run in trace.passes):
            self.notice(
                "Some nodes have no line or module: they were made before recording began, "
                "or by code that Python does not see."
            )
        trace.environment = environment()
        trace.error = None if error is None else describe_error(error)
        collector, self._collector = self._collector, None
        if collector is not None:
            raised_at = None if error is None else sources.raised_at(error)
            trace.findings = collector.findings(trace.error, raised_at, self._mute)

    def _leave_out_running_passes(self) -> None:
        left_out = set(self._running.values())
        if left_out:
            for run in self._trace.passes:
                if run.parent in left_out:
                    left_out.add(run)
            self._trace.passes = [run for run in self._trace.passes if run not in left_out]
            self.notice("A pass was still running on another thread at the end, and is left out.")


def _has_unseen_nodes(run: Pass) -> bool:
    return bool(run.edges) and None in run.columns.location
