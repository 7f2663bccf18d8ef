"""How far each thread has got in its training loop."""

from dataclasses import dataclass, field
from types import CodeType

from .._model import Location
from .._model.evidence.history import Cuts, Nonfinite


@dataclass
class Escape:
    """Values that one line took out of torch."""

    cuts: Cuts
    of_leaf: bool
    last: float | None = None
    total: float = 0.0


@dataclass(eq=False)
class ThreadState:
    """An iteration ends with an outermost pass that accumulates gradients."""

    name: str
    is_main: bool
    began_ns: int
    ident: int
    iteration: int
    """The recording's count of iterations when this thread's own latest one ended."""
    iterations: int = 0
    """How many it took part in."""
    calls_backward: bool = False
    grad_off: tuple[CodeType, Location | None] | None = None
    """The function that switched gradients off, and the user's line at that time."""
    escapes: dict[Location | None, Escape] = field(default_factory=dict)
    nonfinite_at: dict[Location | None, Nonfinite] = field(default_factory=dict)
    """For lines whose values in this iteration were not finite."""
    last_nan: Nonfinite | None = None
