"""What we remember about each tensor that the forward pass has shown us, without holding it."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor

from .._model import Location
from .._model.evidence.history import Cut, Cuts, Nonfinite
from .._runtime.sites import Site
from .._torch.facts_tensors import revive

if TYPE_CHECKING:
    from .context import ThreadState
    from .leaves import LeafState
    from .nonfinite import Unchecked

TIMELESS = -1
"""The `step` of a leaf."""

_FIRST_SWEEP = 2048
_MAX_CUTS = 12


class Marks(NamedTuple):
    """What few tensors have, and pass on to all that is computed from them."""

    cuts: Cuts | None = None
    nonfinite: "Nonfinite | Unchecked | None" = None
    chained_steps: int = 0
    constant_term: tuple[Cut, int, Location | None] | None = None
    guessed_cuts: Cuts | None = None
    """Values that left torch shortly before this tensor was built from Python's."""
    scaled: bool = False


NO_MARKS = Marks()


class Tag(weakref.ref[Tensor]):
    """It has no callback, since an interrupt that lands in one is lost."""

    __slots__ = ("leaf", "live", "marks", "op", "order", "site", "step", "thread")

    live: int
    """The bits of the leaves that a gradient can reach from here."""
    thread: "ThreadState"
    step: int
    """The `step` that its thread was in."""
    order: int
    op: str
    site: Site
    """Of the op that made it; without a history, of the op that began its lineage."""
    marks: Marks | None
    leaf: "LeafState | None"

    @property
    def is_old(self) -> bool:
        """Whether the step in which it was made is over."""
        return self.step != self.thread.step

    def mark(self, **changes: Any) -> None:
        marks = (self.marks or NO_MARKS)._replace(**changes)
        self.marks = None if marks == NO_MARKS else marks


def merged(first: Cuts | None, second: Cuts | None) -> Cuts | None:
    if not first or first is second:
        return second
    if not second:
        return first
    both = first
    for cut, bits in second.items():
        known = both.get(cut)
        if known is None or bits | known != known:
            both = {**both, cut: bits | (known or 0)}
    return both if len(both) <= _MAX_CUTS else dict(list(both.items())[-_MAX_CUTS:])


def merged_marks(inputs: Sequence[Tag]) -> Marks | None:
    marks = None
    for tag in inputs:
        more = tag.marks
        if marks is None or more is marks:
            marks = more
        elif more is not None:
            marks = Marks(
                merged(marks.cuts, more.cuts),
                marks.nonfinite or more.nonfinite,
                max(marks.chained_steps, more.chained_steps),
                marks.constant_term or more.constant_term,
                merged(marks.guessed_cuts, more.guessed_cuts),
                marks.scaled or more.scaled,
            )
    return marks


def with_cuts(marks: Marks | None, cuts: Cuts) -> Marks:
    return marks._replace(cuts=merged(marks.cuts, cuts)) if marks else Marks(cuts)


class Tags:
    def __init__(self) -> None:
        self.by_id: dict[int, Tag] = {}
        self.sweep_at = _FIRST_SWEEP
        self.is_closed = False

    def of(self, tensor: object) -> Tag | None:
        tag = self.by_id.get(id(tensor))
        return tag if tag is not None and tensor is not None and tag() is tensor else None

    def alive(self) -> Iterator[tuple[Tag, Tensor]]:
        for tag in list(self.by_id.values()):
            if (tensor := revive(tag)) is not None:
                yield tag, tensor

    def sweep(self) -> None:
        for key, tag in self.by_id.copy().items():
            # Another thread may have swept it already, or have a new tensor at its address.
            with suppress(KeyError):
                if tag() is None and self.by_id[key] is tag:
                    del self.by_id[key]
        self.sweep_at = max(_FIRST_SWEEP, 2 * len(self.by_id))

    def close(self) -> None:
        self.is_closed = True
        self.by_id.clear()
