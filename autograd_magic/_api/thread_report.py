"""What `%autograd_threads` shows and binds."""

from collections.abc import Iterator

from .._analysis.thread_activity import thread_activity
from .._model import Thread, TraceData
from .._model.process import ProcessSnapshot, ThreadStatus
from .._process.inventory import snapshot
from .._render.threads import threads_html, threads_text


class ThreadReport(ProcessSnapshot):
    """The process's threads at one moment. It can be used as a list of them."""

    def __iter__(self) -> Iterator[ThreadStatus]:
        return iter(self.threads)

    def __len__(self) -> int:
        return len(self.threads)

    def __getitem__(self, index: int) -> ThreadStatus:
        return self.threads[index]

    def __repr__(self) -> str:
        return threads_text(self)

    def _repr_html_(self) -> str:
        return threads_html(self)


class ThreadReporter:
    """Remembers what the threads did in the last trace, without keeping that trace."""

    def __init__(self) -> None:
        self._activity: dict[Thread, str] = {}

    def note(self, trace: TraceData) -> None:
        self._activity = thread_activity(trace)

    def report(self) -> ThreadReport:
        return ThreadReport(**vars(snapshot(self._activity)))
