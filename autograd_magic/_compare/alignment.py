"""Pairs the ops of two passes: by their values where those agree, and else by their places."""

from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import islice

from .._model.sketches import relative_error
from .ops import Op

_MOST_CANDIDATES = 8
_NEIGHBOURS = 12


def _pair(a: Op, b: Op) -> None:
    a.partner, b.partner = b, a
    # Weights that start alike, as biases do, are told apart only by what uses them.
    theirs = [x for x in b.sources if x.is_leaf and x.partner is None]
    for leaf in (x for x in a.sources if x.is_leaf and x.partner is None) if theirs else ():
        if other := next((x for x in theirs if x.partner is None and x.size == leaf.size), None):
            leaf.partner, other.partner = other, leaf


def error_of(a: Op, b: Op) -> float | None:
    return relative_error(a.value, b.value) if a.value and b.value else None


class _ByValue:
    """Finds the ops of one size whose sketches begin with nearly the same number."""

    def __init__(self, ops: list[Op]) -> None:
        self._groups: dict[int | None, list[tuple[float, int, Op]]] = defaultdict(list)
        for op in ops:
            if op.value and op.value[0] == op.value[0]:
                self._groups[op.size].append((op.value[0], op.order, op))
        for group in self._groups.values():
            group.sort()

    def near(self, op: Op) -> list[Op]:
        group = self._groups.get(op.size, [])
        at = bisect_left(group, (op.value[0],)) if op.value else 0
        return [
            x for _, _, x in group[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS] if not x.partner
        ]


class Alignment:
    def __init__(self, a: list[Op], b: list[Op], tolerance: float) -> None:
        self._a, self._b, self._tolerance = a, b, tolerance
        self._users: dict[Op, deque[Op]] = defaultdict(deque)
        """Of each op of the second pass, seen through silent ones."""
        for op in b:
            for source in dict.fromkeys(op.sources):
                self._users[source].append(op)

    def run(self, roots: tuple[list[Op], list[Op]]) -> None:
        self._pair_leaves_by_value()
        self._pair_by_value()
        self._pair_by_line()
        # Values pair what comes before a change, and the roots what comes after it.
        self._pair_from_roots(*roots)
        self._pair_from_inputs()
        self._pair_from_roots(*roots)
        self._pair_leaves_by_name()
        self._pair_from_inputs()

    def _agree(self, a: Op, others: list[Op]) -> list[Op]:
        errors = [(error, x) for x in others if (error := error_of(a, x)) is not None]
        close = [pair for pair in errors if pair[0] <= self._tolerance]
        return [x for _, x in sorted(close, key=lambda pair: (pair[1].kind != a.kind, pair[0]))]

    def _pair_leaves_by_value(self) -> None:
        index = _ByValue([op for op in self._b if op.is_leaf])
        for leaf in (op for op in self._a if op.is_leaf):
            near = index.near(leaf)
            if len(found := self._agree(leaf, near)) == 1 and self._is_distinct(leaf, found[0]):
                _pair(leaf, found[0])

    @staticmethod
    def _is_distinct(a: Op, b: Op) -> bool:
        return a.node.parameter == b.node.parameter or bool(a.value and any(a.value))

    def _candidates(self, op: Op) -> Iterator[Op]:
        """What uses the partners of its inputs. A weight's users come last, since they are many."""
        partners = dict.fromkeys(x.partner for x in op.sources if x.partner is not None)
        for users in sorted(map(self._users.__getitem__, partners), key=len):
            while users and users[0].partner is not None:
                users.popleft()
            yield from (x for x in islice(users, 4 * _MOST_CANDIDATES) if x.partner is None)

    def _pair_by_value(self) -> None:
        index = None
        for op in (x for x in self._a if not x.is_leaf):
            near = list(islice(self._candidates(op), _MOST_CANDIDATES))
            if op.value is None:
                found = [x for x in near if x.value is None and _has_same_place(op, x)]
            elif not (found := self._agree(op, [x for x in near if x.is_silent == op.is_silent])):
                index = index or _ByValue([x for x in self._b if not (x.is_leaf or x.is_silent)])
                found = [] if op.is_silent else self._agree(op, index.near(op))
                found = [x for x in found if _may_be_one(op, x)]
            if found:
                _pair(op, found[0])

    def _pair_by_line(self) -> None:
        """Code that is as it was says which op is which, where added ops hide their places."""
        theirs = _unpaired_by_line(self._b)
        for line, ours in _unpaired_by_line(self._a).items() if theirs else ():
            if len(ours) == len(theirs.get(line, ())):
                for a, b in zip(ours, theirs[line], strict=True):
                    _pair(a, b)

    def _pair_from_inputs(self) -> None:
        for op in (x for x in self._a if x.partner is None and not x.is_leaf):
            alike = [x for x in islice(self._candidates(op), _MOST_CANDIDATES) if x.kind == op.kind]
            if alike:
                _pair(op, max(alike, key=lambda other: _shared_inputs(op, other)))

    def _pair_from_roots(self, first: list[Op], second: list[Op]) -> None:
        _pair_in_order(first, second)
        for op in reversed(self._a):
            if op.partner is not None:
                _pair_in_order(op.sources, op.partner.sources)

    def _pair_leaves_by_name(self) -> None:
        named = {x.node.parameter: x for x in self._b if x.is_leaf and x.partner is None}
        for leaf in (x for x in self._a if x.is_leaf and x.partner is None and x.node.parameter):
            if other := named.pop(leaf.node.parameter, None):
                _pair(leaf, other)


def _unpaired_by_line(ops: list[Op]) -> dict[object, list[Op]]:
    groups: dict[object, list[Op]] = defaultdict(list)
    for op in (x for x in ops if not (x.partner or x.is_leaf or x.is_silent)):
        node = op.node
        if (line := node.library_location or node.location) and line.text:
            layer = (node.module or "").partition(".")[2]
            groups[line.text, layer, op.kind, op.size].append(op)
    return groups


def _may_be_one(a: Op, b: Op) -> bool:
    """Numbers near each other, and zeros, meet by chance."""
    return bool(a.value and any(a.value)) and (a.size != 1 or a.value == b.value)


def _shared_inputs(a: Op, b: Op) -> int:
    return sum(x.partner in b.sources for x in a.sources)


def _has_same_place(a: Op, b: Op) -> bool:
    if (a.kind, a.size, len(a.sources)) != (b.kind, b.size, len(b.sources)):
        return False
    return all(x.partner in b.sources or (x.is_leaf and x.partner is None) for x in a.sources)


def _pair_in_order(first: list[Op], second: list[Op]) -> None:
    for a, b in zip(first, second, strict=True) if len(first) == len(second) else ():
        if a.kind == b.kind and not (a.partner or b.partner or a.is_leaf):
            _pair(a, b)
    others: dict[str, deque[Op]] = defaultdict(deque)
    for op in dict.fromkeys(x for x in second if x.partner is None and not x.is_leaf):
        others[op.kind].append(op)
    for op in first if others else ():
        if op.partner is None and others[op.kind] and others[op.kind][0].partner is None:
            _pair(op, others[op.kind].popleft())
