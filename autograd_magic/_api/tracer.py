"""Collects the passes and phases of one recording into a trace."""

import sys
from threading import get_native_id
from time import perf_counter_ns

from .._model import Finding, Pass, Phase, Thread, TraceData
from .._model.records import PhaseKind
from .._probes.collector import Collector
from .._probes.pass_recorder import CallRecorder, PassRecorder, describe_error
from .._process.identity import this_thread
from .._rules import Review
from .._runtime.described import DescribedPass
from .._runtime.environment import environment
from .._runtime.session import Plugin, Session
from .._runtime.sources import Sources
from .._torch import private
from .._torch.faults import report_errors
from .._torch.live_pass import AtEnd, LivePass, PassWatcher
from .kept_passes import Event, KeptPasses, Step

MAX_NODES = 1_500_000
"""Of one pass. Recording that many takes nearly 3 GB."""

_MAX_NOTICES = 20


class Tracer(Plugin):
    name = "recorder"

    def __init__(self, trace: TraceData, mute: frozenset[str]) -> None:
        self._mute = mute
        self._trace = trace
        trace.light = trace.light or not private.has(private.Feature.VALUES)
        self._origin_ns = perf_counter_ns()
        self._threads: dict[int, Thread] = {get_native_id(): this_thread()}
        self._running: dict[LivePass | None, tuple[Pass, Step]] = {}
        self._kept = KeptPasses()
        self._collector: Collector | None = None
        self._last_findings: list[Finding] | None = None

    @property
    def collector(self) -> Collector | None:
        return self._collector

    def joined(self, session: Session) -> None:
        if private.has(private.Feature.FINDINGS):
            self._collector = Collector(session, self._trace.light, Review(self._mute, self.notice))

    def leaving(self, session: Session) -> None:
        if self._collector is not None:
            self._collector.stop(sys._getframe())

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        live = described.live
        parent, enclosing = self._running.get(live.parent, (None, None))
        common = described, parent, self._threads, self._origin_ns
        if (count := len(live.graph.nodes)) > MAX_NODES:
            self._leave_out_nodes(count)
            recorder = CallRecorder(*common)
        else:
            recorder = PassRecorder(*common, self._trace.light, self.notice)
        self._running[live] = recorder.result, self._kept.begin(recorder.result, enclosing)
        last = AtEnd(lambda: self._pass_ended(live))
        if self._collector is not None and self._last_findings is None:
            with report_errors(self.notice, "the facts behind findings"):
                before, after = self._collector.watch(described, recorder.result)
                return [before, recorder, after, last]
        return [recorder, last]

    def _leave_out_nodes(self, count: int) -> None:
        """Rules that missed a pass would blame its parameters, so they are not asked again."""
        self.notice(
            f"A pass has {count:,} nodes, past the limit of {MAX_NODES:,}. It ran in full, but "
            "its nodes are not recorded, and findings cover only what came before it."
        )
        if self._collector is not None and self._last_findings is None:
            self._last_findings = self._collector.findings_so_far()

    def _pass_ended(self, live: LivePass) -> None:
        run, step = self._running.pop(live)
        if run.parent is not None:
            return
        events: list[Event] = [] if run.status == "completed" else [(run.status, run.location)]
        if self._collector and self._last_findings is None and self._kept.needs_events(step):
            with report_errors(self.notice, "which passes brought new findings"):
                events += self._collector.sightings()
        self._kept.end(step, events)

    def phase_changed(self, kind: PhaseKind | None) -> None:
        if get_native_id() not in self._threads:
            self._threads[get_native_id()] = this_thread()

    def phase_ended(
        self, kind: PhaseKind, native_id: int, start_ns: int, end_ns: int, label: str | None
    ) -> None:
        thread = self._threads.get(native_id)
        if thread is not None and start_ns >= self._origin_ns:
            start = start_ns - self._origin_ns
            self._kept.add_phase(Phase(kind, thread, start, end_ns - start_ns, label))

    def notice(self, message: str) -> None:
        notices = self._trace.notices
        if message not in notices and len(notices) < _MAX_NOTICES:
            notices.append(message)

    def finish(self, sources: Sources, error: BaseException | None) -> None:
        trace = self._trace
        trace.duration_ns = perf_counter_ns() - self._origin_ns
        kept = self._kept
        if kept.has_running_passes():
            self.notice("A pass was still running on another thread at the end, and is left out.")
        trace.passes, trace.phases, trace.dropped = kept.passes(), kept.phases(), kept.dropped()
        trace.notices += kept.notices()
        trace.threads = list(self._threads.values())
        trace.sources = dict(sources.texts)
        for message in sources.notices():
            self.notice(message)
        if any(_has_unseen_nodes(run) for run in trace.passes):
            self.notice(
                "Some nodes have no line or module: they were made before recording began, "
                "or by code that Python does not see."
            )
        trace.environment = environment()
        trace.error = None if error is None else describe_error(error)
        collector, self._collector = self._collector, None
        if self._last_findings is not None:
            trace.findings = self._last_findings
        elif collector is not None:
            raised_at = None if error is None else sources.raised_at(error)
            trace.findings = collector.findings(trace.error, raised_at)


def _has_unseen_nodes(run: Pass) -> bool:
    return bool(run.edges) and None in run.columns.location
