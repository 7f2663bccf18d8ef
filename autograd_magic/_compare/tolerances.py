"""How large an error rounding alone can make."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from .ops import Op

_BY_DTYPE = {
    "float64": 1e-10,
    "complex128": 1e-10,
    "float32": 3e-5,
    "complex64": 3e-5,
    "float16": 4e-3,
    "bfloat16": 3e-2,
}
_HALF = 1e-3
_JUMP, _DRIFT = 8, 30
_OF_GRADIENTS_IN_HALF = 4
"""Backward rounds again at each op, and its sums cancel more."""
_MANY_CROSS, _ONE_CROSSES = 4, 8
_RARE = 1e-3
"""If fewer values than this are expected to cross a kink, none is taken to have."""


class Tolerance(NamedTuple):
    least: float
    is_given: bool

    def allowed(self, before: float, from_kinks: float = 0.0) -> float:
        """For an op whose inputs are that far apart. Rounding grows, but does not jump."""
        if self.is_given:
            return self.least
        return max(self.least, min(_JUMP * before, _DRIFT * max(self.least, from_kinks)))

    def behind_kink(self, error: float, size: int) -> float:
        """For the gradient of an operand of ReLU or the like, whose values are that far apart.

        About that share of them lies across the kink, and gets a wholly other gradient.
        """
        if self.is_given or error * size < _RARE:
            return 0.0
        return _MANY_CROSS * math.sqrt(error) + _ONE_CROSSES / math.sqrt(size)

    def of_gradients(self) -> "Tolerance":
        is_half = self.least > _HALF and not self.is_given
        return self._replace(least=self.least * _OF_GRADIENTS_IN_HALF) if is_half else self


def tolerance_for(ops: Iterable[Op], given: float | None) -> Tolerance:
    """By the coarsest type in either pass."""
    if given is not None:
        return Tolerance(given, True)
    dtypes = {op.spec.dtype for op in ops if op.spec}
    return Tolerance(
        max((_BY_DTYPE.get(x, 0.25) for x in dtypes), default=_BY_DTYPE["float32"]), False
    )
