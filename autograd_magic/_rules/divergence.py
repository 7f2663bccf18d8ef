"""Follows the largest gradient from step to step, to tell when training diverges."""

from dataclasses import dataclass, replace

from .._model import Location
from .._model.evidence.history import PassFacts
from .wording import line, number

CURE = "Training diverges. Lower the learning rate, or normalise the inputs."
_UNDER_WAY = 100


def largest_gradient(facts: PassFacts) -> tuple[int, float] | None:
    """The leaf, and its gradient as a multiple of the one that the pass starts with."""
    norms = facts.run.columns.grad_norm
    seed = max((norms[root] or 0.0 for root in facts.run.roots), default=0.0)
    leaf = max(facts.leaves, key=lambda index: norms[index] or 0.0, default=None)
    return None if leaf is None or not seed else (leaf, (norms[leaf] or 0.0) / seed)


@dataclass(frozen=True)
class Divergence:
    """The gradients of one backward call, from step to step."""

    first: float
    last: float
    rises: int = 0
    updated_at: Location | None = None

    def after(self, size: float, updated_at: Location | None) -> "Divergence":
        if updated_at is None or size < self.first or not self.first:
            return Divergence(size, size)
        rises = self.rises + (size > self.last)
        return replace(self, last=size, rises=rises, updated_at=updated_at)

    @property
    def is_under_way(self) -> bool:
        return self.rises > 0 and self.last > _UNDER_WAY * self.first

    def evidence(self, seen_from: Location | None) -> str:
        return (
            f"Under the updates on {line(self.updated_at, seen_from)}, the largest gradient grew "
            f"from {number(self.first)} to {number(self.last)}."
        )
