"""What the parts that gather facts for one recording have in common."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType, FrameType

from .._model import Location
from .._model.evidence.history import Cuts, History, Nonfinite
from .._process.identity import this_thread
from .._runtime.names import Names
from .._runtime.observer import ThreadObserver
from .._runtime.session import Session
from .._runtime.sites import Site
from .tags import Tags


@dataclass
class Escape:
    """Values that one line took out of torch."""

    cuts: Cuts
    of_leaf: bool
    last: float | None = None
    total: float = 0.0


@dataclass(eq=False)
class ThreadState:
    name: str
    is_main: bool
    began_ns: int
    ident: int
    step: int
    """The recording's count of steps when this thread's own latest step ended."""
    passes: int = 0
    """The steps that it took part in."""
    calls_backward: bool = False
    grad_off: tuple[CodeType, Location | None] | None = None
    """The function that switched gradients off, and the user's line at that time."""
    escapes: dict[Location | None, Escape] = field(default_factory=dict)
    nonfinite_at: dict[Location | None, Nonfinite] = field(default_factory=dict)
    """For lines whose values in this step were not finite."""
    last_nan: Nonfinite | None = None


class Context:
    def __init__(self, session: Session, light: bool) -> None:
        self.session = session
        self.light = light
        self.tags = Tags()
        self.history = History()
        self.step = 0
        """Counts the outermost passes that accumulate gradients, on all threads."""
        self.updates = 0
        self.updated_at: Location | None = None
        self.branched_on_values = False
        self._local = threading.local()

    @property
    def observer(self) -> ThreadObserver:
        return self.session.observer()

    @property
    def thread(self) -> ThreadState:
        state: ThreadState | None = getattr(self._local, "state", None)
        if state is None:
            thread, began_ns = this_thread(), self.observer.began_ns
            state = self._local.state = ThreadState(
                thread.name, thread.role == "main", began_ns, threading.get_ident(), self.step
            )
        return state

    def step_ended(self, threads: Iterable[ThreadState]) -> None:
        """Only for those that took part: others are in the middle of steps of their own."""
        self.step += 1
        for thread in threads:
            if thread.last_nan is self.history.last_nan:
                self.history.last_nan = None
            thread.step, thread.nonfinite_at, thread.last_nan = self.step, {}, None
            thread.passes += 1

    def site(self, frame: FrameType) -> Site:
        return self.observer.site_at(frame)

    def line(self, frame: FrameType | None) -> Location | None:
        return self.session.sources.innermost(frame)

    def is_users(self, frame: FrameType) -> bool:
        sources = self.session.sources
        return frame.f_code.co_filename not in sources.library_files and bool(sources.locate(frame))

    def names(self, frame: FrameType) -> Names:
        """To be closed, since it holds the stack."""
        return Names(self.session.observation.sites, self.session.sources, frame)
