"""`am.record()`: tracing without IPython."""

import sys
from collections.abc import Iterable
from types import TracebackType

from .capture.session import Session
from .capture.tracer import Tracer
from .engine import tracebacks
from .engine.faults import Shield
from .model.kinds import checked_kinds
from .shell.cells import find_cell
from .trace import Trace


class Recording:
    """The context manager that `record()` returns."""

    def __init__(self, *, light: bool = False, mute: Iterable[str] = ()) -> None:
        self._mute = checked_kinds(mute)
        self._trace = Trace(light=bool(light))
        self._running: tuple[Session, Tracer] | None = None
        self._used = False

    @property
    def trace(self) -> Trace:
        """What was recorded. It is there once the block has ended, also if it raised."""
        if self._running is not None or not self._used:
            raise RuntimeError("The trace is ready only after the `with am.record()` block ends.")
        return self._trace

    def __enter__(self) -> "Recording":
        if self._used:
            raise RuntimeError("A recording runs once. Call am.record() again for a new one.")
        self._used = True
        frame = sys._getframe(1)
        tracer = Tracer(self._trace, self._mute)
        session = Session.join(tracer, frame, find_cell)
        self._running = session, tracer
        with Shield(tracer.notice, "the recorded file's text"):
            start = session.sources.innermost(frame)
            self._trace.main_file = start.file if start else None
        return self

    def __exit__(self, kind: object, error: BaseException | None, tb: TracebackType | None) -> None:
        assert self._running is not None
        (session, tracer), self._running = self._running, None
        session.leave(tracer)
        with Shield(tracer.notice, "the end of the trace"):
            tracer.finish(session.sources, error)
            if error is not None:
                tracebacks.clean(error)


def record(*, light: bool = False, mute: Iterable[str] = ()) -> Recording:
    """Records every backward pass in a `with` block, on any thread.

    With `light`, no tensor's values are read: there are no gradient norms and no saved memory.
    `mute` lists kinds of finding to leave out.
    """
    return Recording(light=light, mute=mute)
