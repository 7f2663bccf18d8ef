"""A pass as the forward ops that made it, without reshapes and with checkpoints opened."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from .._analysis.ops import LEAF, is_view_or_copy, keeps_order, op_name
from .._model import Node, Pass, TensorSpec
from .._model.sketches import SCALER, Sketch, from_text, length, relative_error, summed

_CHECKPOINT = "CheckpointFunctionBackward"
_PARTS = frozenset({"Cat", "Expand", "Repeat", "Select", "Slice", "Split", "Stack", "Unbind"})
_NO_SKETCHES: dict[str, list[str | None]] = {}


@dataclass(eq=False, slots=True)
class Op:
    """One result of one node."""

    node: Node
    kind: str
    spec: TensorSpec | None
    size: int | None
    value: Sketch | None
    grad: Sketch | None
    is_silent: bool
    """A transpose or a cast, which is no difference in itself."""
    is_leaf: bool
    inputs: list["Op"] = field(default_factory=list)
    sent: list[Sketch | None] = field(default_factory=list)
    """For a custom Function, what it sent to each input."""
    sources: list["Op"] = field(default_factory=list)
    """Its inputs, seen through silent ops."""
    users: list["Op"] = field(default_factory=list)
    given: list[Node] = field(default_factory=list)
    """The nodes that have the sketches of its operands without gradients."""
    grad_norm: float | None = None
    """Only of a leaf."""
    is_scratch: bool = False
    """A leaf whose gradient nobody wants, as when it is asked for only to suit a checkpoint."""
    order: int = 0
    partner: "Op | None" = None


def _at(texts: Sequence[str | None] | None, slot: int) -> Sketch | None:
    return from_text(texts[slot]) if texts and slot < len(texts) else None


def _size(spec: TensorSpec | None) -> int | None:
    return math.prod(spec.shape) if spec and spec.shape is not None else None


def _takes_all(name: str, specs: Sequence[TensorSpec | None], source: Op) -> bool:
    """As `x[:]` does, or joining it to an empty cache."""
    is_part = op_name(name) in _PARTS and len(specs) == 1
    return is_part and source.size is not None and _size(specs[0]) == source.size


class _Builder:
    def __init__(self, nested: Mapping[tuple[Pass, int | None], Pass]) -> None:
        self._nested = nested
        self._parameters: dict[str, Op] = {}
        self.ops: list[Op] = []

    def add(self, run: Pass, outer: Sequence[Op] = ()) -> list[Op]:
        """Returns the ops of its roots. `outer` has the inputs of the checkpoint that it reran."""
        children: list[list[tuple[int, int]]] = [[] for _ in run.nodes]
        for (source, target), slot in zip(run.edges, run.edge_slots, strict=True):
            children[source].append((target, slot))
        slots: list[set[int]] = [set() for _ in children]
        for target, slot in (edge for edges in children for edge in edges):
            slots[target].add(slot)
        made: dict[int, dict[int, Op]] = {}
        for index in _inputs_first(run.roots, children):
            inputs = [made[child][slot] for child, slot in children[index] if child in made]
            made[index] = self._results(run, index, sorted(slots[index]) or [0], inputs, outer)
        return [op for root in run.roots for op in made[root].values()]

    def _results(
        self, run: Pass, index: int, slots: list[int], inputs: list[Op], outer: Sequence[Op]
    ) -> dict[int, Op]:
        name, node = run.columns.name[index], Node(run, index)
        sketches = run.columns.sketches[index] or _NO_SKETCHES
        inner = self._nested.get((run, index)) if name == _CHECKPOINT else None
        if inner is not None and (results := self.add(inner, inputs)):
            for each in inputs:
                each.is_scratch |= each.is_leaf and each.node.module is None
            return {
                x: self._nearest(results, _at(sketches.get("value"), x), at)
                for at, x in enumerate(slots)
            }
        specs = run.columns.gradients[index] or ()
        if len(inputs) == 1 and (keeps_order(name) or _takes_all(name, specs, inputs[0])):
            (source,) = inputs
            source.value = source.value or _at(sketches.get("value"), 0)
            source.given += [node] * ("given" in sketches or "drew" in sketches)
            return dict.fromkeys(slots, source)
        found = {}
        for slot in slots:
            spec = specs[slot] if slot < len(specs) else None
            size = _size(spec)
            value, grad = _at(sketches.get("value"), slot), _at(sketches.get("grad"), slot)
            op = Op(
                node, op_name(name), spec, size, value, grad, is_view_or_copy(name), name == LEAF
            )
            found[slot] = self._leaf(op, outer) if op.is_leaf else self._joined(op, inputs)
            if "given" in sketches or "drew" in sketches:
                op.given = [node]
            op.sent = list(map(from_text, sketches.get("sent", ())))
        return found

    @staticmethod
    def _nearest(ops: Sequence[Op], value: Sketch | None, otherwise: int) -> Op:
        known = [
            (relative_error(value, x.value), at) for at, x in enumerate(ops) if value and x.value
        ]
        return ops[min(known)[1] if known else min(otherwise, len(ops) - 1)]

    def _leaf(self, op: Op, outer: Sequence[Op]) -> Op:
        """A weight that several passes reach is one op. A checkpoint's copy is its original."""
        name, module, op.grad_norm = op.node.parameter, op.node.module, op.node.grad_norm
        op.is_scratch = name is None and "made_by" in (op.node.sketches or {})
        if module is None and (alike := [x for x in outer if x.size == op.size]):
            original = self._nearest(alike, op.value, 0)
            if not (op.value and original.value) or op.value == original.value:
                return original
        known = self._parameters.setdefault(name, op) if name and module else op
        if known is not op and (known.size, known.value) == (op.size, op.value):
            known.grad = summed([known.grad, op.grad]) if known.grad and op.grad else None
            known.grad_norm = None
            return known
        return self._joined(op, [])

    def _joined(self, op: Op, inputs: list[Op]) -> Op:
        op.inputs = inputs
        op.sources = [x for each in inputs for x in (each.sources if each.is_silent else (each,))]
        for each in inputs:
            each.users.append(op)
        self.ops.append(op)
        return op


def _inputs_first(roots: Sequence[int], children: list[list[tuple[int, int]]]) -> list[int]:
    order, seen = [], set(roots)
    stack = [(root, iter(children[root])) for root in reversed(roots)]
    while stack:
        _, rest = stack[-1]
        for child, _ in rest:
            if child not in seen:
                seen.add(child)
                stack.append((child, iter(children[child])))
                break
        else:
            order.append(stack.pop()[0])
    return order


def ops_of(run: Pass, nested: Mapping[tuple[Pass, int | None], Pass]) -> tuple[list[Op], list[Op]]:
    """All of them, each after its inputs, and those of the roots."""
    builder = _Builder(nested)
    roots = builder.add(run)
    if len(roots) == 1 and (roots[0].node.sketches or {}).get("made_by") == [SCALER]:
        roots = _unscale(builder.ops, roots[0])
    return _as_they_ran(builder.ops), roots


def _unscale(ops: list[Op], root: Op) -> list[Op]:
    """Takes a scaler's op away and its factor out of all gradients. Returns the new roots."""
    loss = root.inputs[0]
    if not (root.grad and loss.grad and 0 < length(loss.grad) < math.inf):
        return [root]
    factor = length(root.grad) / length(loss.grad)
    ops.remove(root)
    loss.users.remove(root)
    for op in ops:
        op.grad = op.grad and tuple(factor * x for x in op.grad)
        op.sent = [sent and tuple(factor * x for x in sent) for sent in op.sent]
        op.grad_norm = op.grad_norm and factor * op.grad_norm
    return [loss]


def _as_they_ran(ops: list[Op]) -> list[Op]:
    """The engine runs nodes in the reverse of the order in which they were made."""
    latest: dict[Op, float] = {}
    for op in ops:
        own = -math.inf if op.is_leaf else -(op.node.start_ns or math.inf)
        latest[op] = max([own, *(latest[each] for each in op.inputs)])
    ordered = sorted(ops, key=latest.__getitem__)
    for order, op in enumerate(ordered):
        op.order = order
    return ordered
