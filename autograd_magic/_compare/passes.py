"""Compares one pass of each trace."""

import math
from collections.abc import Iterator, Mapping

from .._model import Pass
from .._model.sketches import length, relative_error
from . import blame
from .alignment import Alignment
from .ops import Op, ops_of
from .origins import Flow
from .results import CAUSES, Difference, Kind, PassComparison, Point
from .tolerances import Tolerance, tolerance_for

Nested = Mapping[tuple[Pass, int | None], Pass]

_LEAST_SHARED = 0.3
_DAMPED = 8
"""An error counts if that of the weights' gradients is within this factor of it."""
_MOST_LISTED = 100
"""Of each kind."""


def compare_passes(
    a: Pass, b: Pass, nested: Nested, given: float | None, is_later: bool = False
) -> PassComparison:
    (first, first_roots), (second, second_roots) = ops_of(a, nested), ops_of(b, nested)
    has_values = all(any(op.value for op in ops) for ops in (first, second))
    for op in () if has_values else (*first, *second):
        op.value = op.grad = None
    tolerance = tolerance_for((*first, *second), given)
    Alignment(first, second, tolerance.least).run((first_roots, second_roots))
    found = PassComparison(a, b, tolerance.least, has_values)
    pairs = [(op, op.partner) for op in first if op.partner is not None and not op.is_silent]
    shared = sum(x.size == y.size for x, y in pairs)
    found.is_related = shared >= _LEAST_SHARED * min(_loud(first), _loud(second))
    if found.is_related and has_values:
        _compare_values(found, first, second, first_roots, second_roots, tolerance, is_later)
    if not any(x.kind in CAUSES for x in found.differences):
        found.differences += _of_structure(first, second, pairs)
    modules = ((y.node.module, x.node.module) for x, y in pairs)
    found.modules = {theirs: ours for theirs, ours in modules if theirs and ours}
    return found


def _loud(ops: list[Op]) -> int:
    return sum(not op.is_silent for op in ops)


def _compare_values(
    found: PassComparison,
    first: list[Op],
    second: list[Op],
    first_roots: list[Op],
    second_roots: list[Op],
    tolerance: Tolerance,
    is_later: bool,
) -> None:
    for a, b in zip(first_roots, second_roots, strict=False):
        if a.partner is None and b.partner is None:  # Two losses are to agree, however made.
            a.partner, b.partner = b, a
    values = Flow(first, tolerance)
    if is_later and not tolerance.is_given:
        values.forget_idle_weights()
    gradients = Flow(first, tolerance.of_gradients(), values)
    found.crossings = [(op.node, error) for op, error in gradients.crossings]
    found.points = [
        Point(op.node, values.errors.get(op), gradients.errors.get(op))
        for op in first
        if op in values.errors or op in gradients.errors
    ]
    lone = [(x, ops is first) for ops in (first, second) for x in ops if _is_lone_leaf(x)]
    if _are_rearranged(lone, tolerance.of_gradients()):
        lone = []
    lone = [(x, is_a) for x, is_a in lone if x.grad and length(x.grad)]
    has_effect = bool(lone) or any(op.is_leaf for op in gradients.disagreeing)
    has_effect |= any(op in values.disagreeing or op.partner is None for op in first_roots)
    origins, overall = values.lasting_origins(), _error_of_leaves(first)
    has_effect |= any(values.errors[op] < _DAMPED * overall for op in origins)
    weights = [op for op in values.origins if op.is_leaf]
    if weights:
        rest = len(weights) - 1
        more = f"So {'does' if rest == 1 else 'do'} {rest:,} more." if rest else ""
        leaf = weights[0]
        pair = leaf.value, leaf.partner.value if leaf.partner else None
        found.differences.append(blame.measured("weights", leaf, leaf.partner, pair, more))
    elif has_effect and origins:
        blamed = [blame.of_forward(op, tolerance.allowed(0)) for op in origins[:_MOST_LISTED]]
        causes = [x for x in blamed[:1] if x.kind in CAUSES]
        found.differences += causes or dict.fromkeys(x for x in blamed if x.kind not in CAUSES)
    elif has_effect and (of_loss := blame.of_loss(first_roots[0], second_roots[0], values)):
        found.differences.append(of_loss)
    elif has_effect:
        origins = gradients.lasting_origins()[:_MOST_LISTED]
        missing = [blame.of_missing_gradient(*each) for each in lone[:1]]
        found.differences += dict.fromkeys([*missing, *map(blame.of_gradient, origins)])
        if not found.differences:
            found.differences.append(_of_losses(first_roots[0], second_roots[0]))


def _error_of_leaves(ops: list[Op]) -> float:
    """Of all their gradients as one vector."""
    pairs = [(x.grad, x.partner.grad) for x in ops if x.is_leaf and x.partner]
    known = [(a, b) for a, b in pairs if a and b]
    return relative_error(*(tuple(x for pair in known for x in pair[side]) for side in (0, 1)))


def _of_losses(a: Op, b: Op) -> Difference:
    return blame.measured("forward", a, b, (a.value, b.value), "No earlier op is to blame.")


def _are_rearranged(lone: list[tuple[Op, bool]], tolerance: Tolerance) -> bool:
    """Whether they are the same weights, transposed, joined or split, as q, k and v often are."""
    sides = [[x for x, is_a in lone if is_a == side] for side in (True, False)]
    if not all(sides) or len({sum(x.size or 0 for x in side) for side in sides}) > 1:
        return False
    if any(x.grad_norm is None for x, _ in lone):
        return True
    ours, theirs = (math.hypot(*(x.grad_norm or 0 for x in side)) for side in sides)
    return math.isclose(ours, theirs, rel_tol=tolerance.allowed(tolerance.least))


def _is_lone_leaf(op: Op) -> bool:
    return op.is_leaf and op.partner is None and not op.is_scratch


def _of_structure(
    first: list[Op], second: list[Op], pairs: list[tuple[Op, Op]]
) -> Iterator[Difference]:
    for ops, is_a in ((first, True), (second, False)):
        lone = dict.fromkeys(op.node for op in ops if not (op.is_silent or _is_on_both(op)))
        for node in list(lone)[:_MOST_LISTED]:
            yield (
                Difference("only in a", node, None) if is_a else Difference("only in b", None, node)
            )
    kinds: tuple[Kind, ...] = "shape", "dtype", "device"
    for kind in kinds:
        changed = [pair for pair in pairs if _has_changed(kind, *pair)]
        for a, b in changed[:_MOST_LISTED]:
            before, after = (getattr(op.spec, kind) for op in (a, b))
            shown = (list(x) if isinstance(x, tuple) else x for x in (before, after))
            yield Difference(kind, a.node, b.node, detail=" became ".join(map(str, shown)))


def _is_on_both(op: Op) -> bool:
    return op.partner is not None and op.partner.kind == op.kind


def _has_changed(kind: Kind, a: Op, b: Op) -> bool:
    if a.spec is None or b.spec is None:
        return False
    return a.size != b.size if kind == "shape" else getattr(a.spec, kind) != getattr(b.spec, kind)
