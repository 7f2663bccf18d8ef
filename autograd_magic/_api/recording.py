"""`am.record()`: tracing without IPython."""

import sys
from collections.abc import Iterable, Sequence
from types import TracebackType

from .._debug.bridge import DebuggerBridge
from .._debug.same_thread import SameThread
from .._ipython.cells import find_cell
from .._model.kinds import checked_kinds
from .._probes.collector import Collector
from .._rules.gil import gil_finding
from .._runtime.session import Listener, Session
from .._stop.guard import Guard, GuardSettings
from .._torch import tracebacks
from .._torch.faults import report_errors
from .trace import Trace
from .tracer import Tracer


class Recording:
    """The context manager that `record()` returns."""

    def __init__(
        self,
        settings: GuardSettings,
        *,
        light: bool,
        same_thread: bool,
        mute: Iterable[str],
        listeners: Sequence[Listener],
    ) -> None:
        self._settings, self._mute = settings, checked_kinds(mute)
        self._listeners = [*listeners, *([SameThread()] if same_thread else [])]
        self._trace = Trace(light=bool(light))
        self._guard: Guard | None = None
        self._running: tuple[Session, Tracer] | None = None
        self._error: BaseException | None = None
        self._has_begun = self._has_ended = False

    @property
    def trace(self) -> Trace:
        """What was recorded. It is there once the block has ended, also if it raised."""
        if not self._has_ended:
            raise RuntimeError("The trace is ready only after the `with am.record()` block ends.")
        return self._trace

    def __enter__(self) -> "Recording":
        if self._has_begun:
            raise RuntimeError("A recording runs once. Call am.record() again for a new one.")
        self._has_begun = True
        tracer = Tracer(self._trace, self._mute)
        guard = self._guard = Guard(self._settings, [*self._listeners, tracer])
        try:
            self._running = guard.open(sys._getframe(1), find_cell, self._finish), tracer
            self._trace.main_file = guard.main_file
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, tb: TracebackType | None) -> None:
        try:
            assert self._guard is not None
            self._error = self._guard.outcome(error)
            self._guard.close(self._error)
            if self._error is not None and self._error is not error:
                raise self._error from None
        finally:
            self._release()

    def _release(self) -> None:
        if self._guard is not None:
            self._guard.release()
        self._guard, self._running, self._error, self._listeners = None, None, None, []

    def _collector(self) -> Collector | None:
        return self._running[1].collector if self._running else None

    def _finish(self) -> None:
        if self._running is None or self._has_ended:
            return
        session, tracer = self._running
        self._has_ended = True
        with report_errors(tracer.notice, "the end of the trace"):
            tracer.finish(session.sources, self._error)
        if self._error is not None:
            with report_errors(tracer.notice, "the exception"):
                tracebacks.clean(self._error)
                finding = gil_finding(self._error, session.sources.raised_at(self._error))
                if finding and finding.kind not in self._mute:
                    self._trace.findings.insert(0, finding)


def record(
    *,
    light: bool = False,
    timeout: float | None = None,
    same_thread: bool = False,
    mute: Iterable[str] = (),
    undo_copy: bool = True,
) -> Recording:
    """Records every backward pass in a `with` block, on any thread, and makes it safe to stop.

    light: read no tensor's values, so there are no gradient norms and no saved memory.
    timeout: stop safely after this many seconds, with a `TimeoutError`.
    same_thread: keep device nodes on the calling thread.
    mute: kinds of finding to leave out.
    undo_copy: copy gradients that a pass adds to, so that a stop can put them back. Without the
        copy, such a pass runs to its end.
    """
    settings = GuardSettings(timeout=timeout, undo_copy=undo_copy)
    return Recording(
        settings, light=light, same_thread=same_thread, mute=mute, listeners=[DebuggerBridge()]
    )
