"""Follows errors through aligned passes, forwards or backwards, to where they begin."""

import math
import re
from collections.abc import Callable, Sequence
from operator import attrgetter

from .._model.sketches import Sketch, length, relative_error
from .ops import Op
from .tolerances import Tolerance

_HEALED = 20
"""An error that later shrinks by this factor came from another way to the same result."""
_RESIDUE = 0.03
"""Of the tolerance. A sum that is this small beside its terms is nothing but their rounding."""
_OF_LONG_SUMS = 10
_CANNOT_CANCEL = ("Mul", "Div", "Pow", "Exp")
_KINKED = re.compile(
    r"(?i:relu)|Elu$|Threshold|^Hard|Abs$|Clamp|(Max|Min|Amax|Amin)(imum)?$|MaxPool|Median|Topk|Sort"
)
"""Ops whose derivative jumps."""


def _through_silent(op: Op, neighbours: Callable[[Op], list[Op]]) -> list[Op]:
    """Its neighbours, and those beyond each silent one."""
    found = list(neighbours(op))
    for each in found:
        found += neighbours(each) if each.is_silent else ()
    return found


def _loud_users(op: Op) -> list[Op]:
    return [x for x in _through_silent(op, attrgetter("users")) if not x.is_silent]


def _has_the_same_users(op: Op) -> bool:
    """On both sides, and all torch's own. Then no other code makes its gradient, but for a hook."""
    ours, theirs = _loud_users(op), _loud_users(op.partner) if op.partner else []
    is_alike = sorted(x.kind for x in ours) == sorted(x.kind for x in theirs)
    return is_alike and not any(x.sent for x in (*ours, *theirs))


class Flow:
    """Of values from inputs to users, or of gradients the other way."""

    def __init__(
        self, ops: Sequence[Op], tolerance: Tolerance, of_values: "Flow | None" = None
    ) -> None:
        """With `of_values` it follows the gradients."""
        is_forward, self._of_values = of_values is None, of_values
        self._ops = ops if is_forward else ops[::-1]
        self.sketch: Callable[[Op], Sketch | None] = attrgetter("value" if is_forward else "grad")
        self.before: Callable[[Op], list[Op]] = attrgetter("inputs" if is_forward else "users")
        self._after: Callable[[Op], list[Op]] = attrgetter("users" if is_forward else "inputs")
        self._is_forward, self._tolerance = is_forward, tolerance
        self.errors: dict[Op, float] = {}
        self.disagreeing: set[Op] = set()
        self.origins: list[Op] = []
        """Those that disagree although all that led to them agrees."""
        self.crossings: list[tuple[Op, float]] = []
        """Each kink that made an error which would otherwise count, with that error."""
        self._follow()

    def _follow(self) -> None:
        carried: dict[Op, float] = {}
        from_kinks: dict[Op, float] = {}
        spoiled: set[Op] = set()
        for op in self._ops:
            earlier = self.before(op)
            before = max([carried[x] for x in earlier], default=0.0)
            is_spoiled = not spoiled.isdisjoint(earlier)
            crossed = (
                max([from_kinks.get(x, 0.0) for x in earlier], default=0.0) if from_kinks else 0.0
            )
            own, other = self.sketch(op), op.partner and self.sketch(op.partner)
            if own and other and not op.is_silent:
                error = self.errors[op] = relative_error(own, other)
                if error <= self._tolerance.allowed(0 if is_spoiled else before, crossed):
                    before, is_spoiled = error, False
                elif not is_spoiled and (kink := self._kink_behind(op, error)):
                    self.crossings.append((kink, error))
                    before, crossed = error, max(crossed, error)
                elif not self._is_residue(op, own, other):
                    self.disagreeing.add(op)
                    self.origins += [] if is_spoiled else [op]
                    before, is_spoiled = error, True
            carried[op] = before
            if crossed:
                from_kinks[op] = crossed
            if is_spoiled:
                spoiled.add(op)

    def _kink_behind(self, op: Op, error: float) -> Op | None:
        """One that explains that error of a gradient, if no other code can have."""
        if self._of_values is None or not _has_the_same_users(op):
            return None
        apart = self._of_values.errors.get(op, 0.0)
        is_explained = error <= self._tolerance.behind_kink(apart, op.size or 0)
        kinks = (x for x in _loud_users(op) if _KINKED.search(x.kind))
        return next(kinks, None) if is_explained else None

    def _is_residue(self, op: Op, own: Sketch, other: Sketch) -> bool:
        """As the gradient of a bias before a batch norm is, which is zero in exact arithmetic."""
        earlier = _through_silent(op, self.before)
        makers = [op] if self._is_forward else [x for x in earlier if not x.is_silent]
        if all(x.kind in _CANNOT_CANCEL for x in makers):
            return False
        terms = [length(x) for x in map(self.sketch, earlier) if x]
        rounding = _RESIDUE * self._tolerance.least * max(terms, default=0)
        if not self._is_forward and _has_the_same_users(op):
            count = max(x.size or 0 for x in makers) / (op.size or 1)
            # Each value is a sum of that many, whose errors may all have one sign.
            if count > 1 and math.dist(own, other) <= _OF_LONG_SUMS * math.sqrt(count) * rounding:
                return True
        return max(length(own), length(other)) <= rounding

    def forget_idle_weights(self) -> None:
        """Those that change no result. Adam makes full steps of the noise in a key's bias."""

        def is_idle(leaf: Op) -> bool:
            users = _loud_users(leaf)
            return not any(x in self.disagreeing or x not in self.errors for x in users)

        self.origins = [op for op in self.origins if not (op.is_leaf and is_idle(op))]

    def agree(self, own: Sketch, other: Sketch) -> bool:
        """To within what rounding has made of any two sketches so far."""
        fair = (error for op, error in self.errors.items() if op not in self.disagreeing)
        return relative_error(own, other) <= self._tolerance.allowed(max(fair, default=0.0))

    def lasting_origins(self) -> list[Op]:
        """Without those whose error is gone again on every path, before any sum could hide it."""
        reaches: dict[Op, float] = {}
        for op in reversed(self._ops):
            later = [self.errors[x] if self._has_healed(x) else reaches[x] for x in self._after(op)]
            reaches[op] = max(later, default=math.inf)
        return [op for op in self.origins if not _HEALED * reaches[op] < self.errors[op]]

    def _has_healed(self, op: Op) -> bool:
        is_whole = op.size != 1 or (op.is_leaf and not self._is_forward)
        return op in self.errors and op not in self.disagreeing and is_whole
