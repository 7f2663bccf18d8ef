"""`exploding-grad`: a gradient that blows up in one op, over depth, or from step to step."""

from dataclasses import dataclass, replace

from .._analysis.paths import Paths
from .._model import Finding, Location
from .._model.evidence.history import PassFacts
from .node_kinds import op_name
from .slopes import MIN_DECADES, deepest, slopes_to, trend
from .wording import finding, in_module, line, listed, number

KIND = "exploding-grad"
HUGE = 1e4
"""A leaf's gradient, as a multiple of the one that the pass starts with."""
DECADES_IN_ONE_OP = 4
DECADES_OVER_DEPTH = MIN_DECADES
HUGE_OVER_DEPTH = 1e5
DIVERGED = 1e6
MIN_RISES = 2
_SURVIVING_DECADES = 3


def largest_gradient(facts: PassFacts) -> tuple[int, float] | None:
    norms = facts.run.columns.grad_norm
    seed = max((norms[root] or 0.0 for root in facts.run.roots), default=0.0)
    leaf = max(facts.leaves, key=lambda index: norms[index] or 0.0, default=None)
    return None if leaf is None or not seed else (leaf, (norms[leaf] or 0.0) / seed)


def exploded(facts: PassFacts, paths: Paths) -> Finding | None:
    leaf, size = largest_gradient(facts) or (0, 0.0)
    if size < HUGE or facts.scaled:
        return None
    norms = facts.run.columns.grad_norm
    seed = (norms[leaf] or 0.0) / size
    sizes = {index: (norms[index] or 0.0) / seed for index in facts.leaves}
    candidates = [leaf, *deepest(facts, (index for index in sizes if sizes[index] >= HUGE))]
    found = (_on_the_way_to(facts, paths, index, sizes[index]) for index in candidates)
    return next(filter(None, found), None)


def _on_the_way_to(facts: PassFacts, paths: Paths, leaf: int, size: float) -> Finding | None:
    columns, slopes = facts.run.columns, slopes_to(facts, paths, leaf)
    victim = facts.leaves[leaf]
    effect = f"{listed([victim])} gets a gradient of norm {number(columns.grad_norm[leaf] or 0)}."
    for position, (node, decades) in enumerate(slopes):
        if node not in facts.steep or decades < DECADES_IN_ONE_OP:
            continue
        if sum(change for _, change in slopes[position:]) > _SURVIVING_DECADES:
            op = op_name(columns.name[node])
            fix = (
                "Its input is at or near zero. Leave such entries out, or raise the eps or the "
                "lower clamp that guards it."
            )
            return finding(
                KIND,
                "warning",
                columns.location[node],
                f"The backward of `{op}`{in_module(columns.module[node])} multiplies the "
                f"gradient's norm by {number(10**decades)}. {effect}",
                "Clamp or rescale its argument, or work with logarithms." if op == "exp" else fix,
            )
    found = trend(facts, paths, slopes, 1)
    if found is None or found.decades < DECADES_OVER_DEPTH:
        # A weight that every step shares can get as much from the last step as from the first.
        for first_use in deepest(facts, paths.users_of(leaf))[:1]:
            found = trend(facts, paths, slopes_to(facts, paths, first_use), 1)
    if not found or found.decades < DECADES_OVER_DEPTH or size < HUGE_OVER_DEPTH:
        return None
    return finding(
        KIND,
        "warning",
        found.location,
        f"The gradient's norm grows from {number(found.norms[0])} to {number(found.norms[1])} over "
        f"{found.ops:,} ops, mostly on this line{in_module(columns.module[found.node])}. {effect}",
        "Initialise the weights smaller (Kaiming, Xavier or orthogonal), or add normalisation. "
        "Clipping only treats the symptom.",
        [("initialised", victim.made_at)],
    )


@dataclass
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
        return self.rises > 0 and self.last > 100 * self.first

    @property
    def is_certain(self) -> bool:
        return self.rises >= MIN_RISES and self.last > max(DIVERGED * self.first, HUGE)

    def evidence(self, seen_from: Location | None) -> str:
        return (
            f"Under the updates on {line(self.updated_at, seen_from)}, the largest gradient grew "
            f"from {number(self.first)} to {number(self.last)}."
        )


_DIVERGENCE_CURE = "Training diverges. Lower the learning rate, or normalise the inputs."


def diverged(course: Divergence) -> Finding:
    message = course.evidence(course.updated_at)
    return finding(KIND, "warning", course.updated_at, message, _DIVERGENCE_CURE)


def after_divergence(overflow: Finding, course: Divergence) -> Finding:
    related = {"update": course.updated_at} if course.updated_at else {}
    return replace(
        overflow,
        message=f"{overflow.message} {course.evidence(overflow.location)}",
        fix=_DIVERGENCE_CURE,
        related={**related, **overflow.related},
    )
