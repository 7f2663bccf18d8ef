"""What the parts that gather facts for one recording have in common."""

import threading
from dataclasses import dataclass, field
from types import CodeType, FrameType

from ..._analysis.findings.facts import Cuts, History
from ..._model import Location
from ..._process.identity import this_thread
from ..names import Names
from ..observer import ThreadObserver
from ..session import Session
from ..sites import Site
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
    grad_off: tuple[CodeType, Location | None] | None = None
    """The function that switched gradients off, and the user's line at that time."""
    escapes: dict[Location | None, Escape] = field(default_factory=dict)


class Context:
    def __init__(self, session: Session, light: bool) -> None:
        self.session = session
        self.light = light
        self.tags = Tags()
        self.history = History()
        self.step = 0
        """Counts the outermost passes that accumulate gradients."""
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
            thread = this_thread()
            state = ThreadState(thread.name, thread.role == "main", self.observer.began_ns)
            self._local.state = state
        return state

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
