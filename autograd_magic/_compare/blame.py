"""Names the op behind the first pair of values, or of gradients, that disagree."""

import math
from collections.abc import Iterator, Sequence

from .._model import Node
from .._model.sketches import (
    WEIGHTS,
    Sketch,
    cosine,
    from_text,
    length,
    relative_error,
)
from .ops import Op
from .origins import Flow
from .results import Difference, Kind

_DRAWS = ("rand", "normal", "uniform", "bernoulli", "multinomial", "dropout")
_MOST_WALKED = 200


def measured(
    kind: Kind, a: Op | None, b: Op | None, pair: Sequence[Sketch | None], detail: str = ""
) -> Difference:
    first, second = pair
    if not (first and second):
        return Difference(kind, _node(a), _node(b), detail=detail)
    error = relative_error(first, second)
    return Difference(kind, _node(a), _node(b), error, cosine(first, second), detail)


def _node(op: Op | None) -> Node | None:
    return None if op is None else op.node


def _given(op: Op) -> list[tuple[str | None, ...]]:
    keys = "given", "given_by", "given_at"
    tables = (node.sketches or {} for node in op.given)
    return [row for table in tables for row in zip(*(table.get(x, ()) for x in keys), strict=False)]


def _states_differ(a: Op, b: Op, key: str) -> bool:
    ours, theirs = ([x.sketches.get(key) for x in op.given if x.sketches] for op in (a, b))
    return any(ours) and any(theirs) and ours != theirs


def _of_given(a: Op, b: Op, tolerance: float) -> Difference | None:
    """An operand without a gradient that differs, or else the numbers that the op drew."""
    ours, theirs = _given(a), _given(b)
    others = [from_text(row[0]) for row in theirs]
    pairs = zip(ours, others, strict=True) if len(ours) == len(theirs) else ()
    for (text, by, at), other in pairs:
        if (own := from_text(text)) and not _is_among(own, others, tolerance):
            kind: Kind = "weights" if by == WEIGHTS else "batch"
            detail = f"It comes from {at}" if at else ""
            if kind == "batch" and _states_differ(a, b, "drawn_before"):
                if any(word in (by or "") for word in _DRAWS):
                    kind, detail = "random state", f"So does the batch or the noise. {detail}"
                else:
                    detail = f"So does the random state, which was drawn from before it. {detail}"
            return measured(kind, a, b, (own, other), detail.strip())
    return Difference("random state", a.node, b.node) if _states_differ(a, b, "drew") else None


def _is_among(sketch: Sketch, others: Sequence[Sketch | None], tolerance: float) -> bool:
    return any(x is not None and relative_error(sketch, x) <= tolerance for x in others)


def _valued(ops: Sequence[Op]) -> list[Op]:
    """Those, or for one inside a composite op the nearest before it that have values."""
    found, pending = [], list(ops)
    for op in pending:
        if op.value is not None:
            found.append(op)
        elif len(pending) < _MOST_WALKED:
            pending += op.inputs
    return found


def _changed_before(op: Op, other: Op, tolerance: float) -> Op | None:
    """The first op on the way to `op` whose result the other side has no counterpart of."""
    theirs = _valued(other.inputs)
    for each in theirs:
        if len(theirs) < _MOST_WALKED and (each.partner is None or each.is_silent):
            theirs += [x for x in _valued(each.inputs) if x not in theirs]
    direct = [x.value for x in _valued(other.inputs)]
    pending = [x for x in _valued(op.inputs) if not _is_among(x.value or (), direct, tolerance)]
    values, changed = [x.value for x in theirs], []
    for each in pending:
        is_paired = each.partner is not None and not each.is_silent
        if not (is_paired or each.is_leaf or _is_among(each.value or (), values, tolerance)):
            changed.append(each)
            if len(pending) < _MOST_WALKED:
                pending += [x for x in _valued(each.inputs) if x not in pending]
    return min(changed, key=lambda x: (x.is_silent, x.order), default=None)


def of_forward(op: Op, tolerance: float) -> Difference:
    other = op.partner
    assert other is not None
    if op.is_leaf:
        return measured("weights", op, other, (op.value, other.value))
    a, b = _changed_before(op, other, tolerance), _changed_before(other, op, tolerance)
    if a is None and b is None:
        own = measured("forward", op, other, (op.value, other.value))
        return _of_given(op, other, tolerance) or own
    is_comparable = a is not None and b is not None and a.size == b.size
    pair = (a.value, b.value) if a and b and is_comparable else (op.value, other.value)
    return measured("forward", a, b, pair)


def of_loss(a: Op, b: Op, values: Flow) -> Difference | None:
    """For losses that disagree, although all that both sides have agrees."""
    if a.partner is b or not (a.value and b.value) or values.agree(a.value, b.value):
        return None
    pair = a.value, b.value
    if a.partner and a.partner.value:
        return measured("forward", None, _first_after(a.partner, b), pair)
    if b.partner and b.partner.value:
        return measured("forward", _first_after(b.partner, a), None, pair)
    return measured("forward", a, b, pair)


def _first_after(op: Op, root: Op) -> Op:
    return min((x for x in op.users if not x.is_silent), key=lambda x: x.order, default=root)


def _senders(op: Op) -> Iterator[tuple[Op, Op]]:
    """What sends it gradients, up to the ops that both sides have. Each with whom it sends to."""
    pending = [(user, op) for user in op.users]
    for user, receiver in pending:
        if not user.is_silent:
            yield user, receiver
        if (user.is_silent or user.partner is None) and len(pending) < _MOST_WALKED:
            pending += [(each, user) for each in user.users]


def _suspicion(op: Op) -> tuple[bool, bool, bool]:
    """A built-in op that both sides have, with the same inputs, has the same backward."""
    partner = op.partner
    is_other = partner is None or partner.kind != op.kind
    return bool(op.sent), is_other, partner is not None and len(partner.inputs) != len(op.inputs)


def of_gradient(op: Op) -> Difference:
    other = op.partner
    assert other is not None and op.grad and other.grad
    senders = [(*pair, is_a) for x, is_a in ((op, True), (other, False)) for pair in _senders(x)]
    if not senders:
        return measured("gradient", op, other, (op.grad, other.grad), "Backward began with it.")
    culprit, receiver, is_a = max(senders, key=lambda sender: _suspicion(sender[0]))
    if not any(_suspicion(culprit)):
        lost = (
            x for x, _, _ in senders if x.partner and x.partner not in (y for y, _, _ in senders)
        )
        culprit = next(lost, culprit)
        is_a = any(x is culprit and side for x, _, side in senders)
    a, b = (culprit, culprit.partner) if is_a else (culprit.partner, culprit)
    found = measured("gradient", a, b, (op.grad, other.grad))
    sent = dict(zip(culprit.inputs, culprit.sent, strict=False)).get(receiver)
    return found if sent is None else _apart_from_others(found, op.grad, other.grad, sent, is_a)


def _apart_from_others(
    found: Difference, a: Sketch, b: Sketch, sent: Sketch, is_a: bool
) -> Difference:
    """The sum that a tensor gets has other nodes' shares too, which would dilute the error."""
    if not 0 < length(sent) < math.inf:
        return found
    sign = 1 if is_a else -1
    theirs = tuple(own + sign * (y - x) for own, x, y in zip(sent, a, b, strict=True))
    first, second = (sent, theirs) if is_a else (theirs, sent)
    return Difference(
        "gradient", found.a, found.b, relative_error(first, second), cosine(first, second)
    )


def of_missing_gradient(leaf: Op, is_a: bool) -> Difference:
    """For a weight that gets a gradient on one side only."""
    pending = [leaf]
    for op in pending:
        if op.partner is not None and not op.is_silent:
            break
        pending += [x for x in op.users if len(pending) < 100 * _MOST_WALKED]
    a, b = (op, op.partner) if is_a else (op.partner, op)
    name = f"`{leaf.node.parameter}`" if leaf.node.parameter else "a leaf"
    detail = f"Only in {'a' if is_a else 'b'} does a gradient go on from here to {name}."
    return Difference("gradient", _node(a), _node(b), 1.0, None, detail)
