"""A call of the engine, and its nodes.

Nodes are stored as columns, since a pass can have a million of them; `Node` is a view of one row.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, overload

from .handoffs import Handoff, find_handoffs
from .records import Location, TensorSpec, Thread
from .text import legible_name

Status = Literal["completed", "failed", "interrupted", "crashed"]
Value = TypeVar("Value")


def device_of(gradients: Sequence[TensorSpec | None] | None) -> str | None:
    """Where the incoming gradient lives. With several, the first that is off the CPU."""
    devices = [spec.device for spec in gradients or () if spec]
    return next((device for device in devices if device != "cpu"), "cpu" if devices else None)


@dataclass
class NodeColumns:
    """One list for each attribute of `Node`."""

    name: list[str]
    ran: list[bool | None]
    thread: list[Thread | None]
    start_ns: list[int | None]
    end_ns: list[int | None]
    duration_ns: list[int | None]
    device_ns: list[int | None]
    gradients: list[tuple[TensorSpec | None, ...] | None]
    location: list[Location | None]
    module: list[str | None]
    parameter: list[str | None]
    region: list[str | None]
    grad_norm: list[float | None]
    saved_bytes: list[int | None]
    grad_values: list[list[list[float] | None] | None]
    saved_values: list[dict[str, list[float]] | None]

    @classmethod
    def unmeasured(cls, names: list[str]) -> NodeColumns:
        blanks: dict[str, Any] = {column.name: [None] * len(names) for column in fields(cls)}
        return cls(**{**blanks, "name": names})


class _Column(Generic[Value]):
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, node: Node | None, owner: type) -> Value:
        if node is None:
            return self  # type: ignore[return-value]
        value: Value = getattr(node._pass.columns, self._name)[node.index]
        return value


class Node:
    """One node of a pass's graph. See `docs/python-api.md` for each attribute."""

    __slots__ = ("_pass", "index")

    name = _Column[str]()
    ran = _Column[bool | None]()
    thread = _Column[Thread | None]()
    start_ns = _Column[int | None]()
    end_ns = _Column[int | None]()
    duration_ns = _Column[int | None]()
    device_ns = _Column[int | None]()
    gradients = _Column[tuple[TensorSpec | None, ...] | None]()
    location = _Column[Location | None]()
    module = _Column[str | None]()
    parameter = _Column[str | None]()
    region = _Column[str | None]()
    grad_norm = _Column[float | None]()
    saved_bytes = _Column[int | None]()
    grad_values = _Column[list[list[float] | None] | None]()
    saved_values = _Column[dict[str, list[float]] | None]()

    def __init__(self, owner: Pass, index: int) -> None:
        self._pass = owner
        self.index = index

    @property
    def device(self) -> str | None:
        return device_of(self.gradients)

    @property
    def shapes(self) -> tuple[tuple[int, ...] | None, ...] | None:
        specs = self.gradients
        return None if specs is None else tuple(spec.shape if spec else None for spec in specs)

    @property
    def dtypes(self) -> tuple[str | None, ...] | None:
        specs = self.gradients
        return None if specs is None else tuple(spec.dtype if spec else None for spec in specs)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and other._pass is self._pass and other.index == self.index

    def __hash__(self) -> int:
        return hash((id(self._pass), self.index))

    def __repr__(self) -> str:
        line = self.location and f"line {self.location.line}"
        details = [part for part in (self.parameter or self.module, line) if part]
        return f"<Node {', '.join(map(legible_name, [self.name, *details]))}>"


class _Nodes(Sequence[Node]):
    def __init__(self, owner: Pass) -> None:
        self._pass = owner

    def __len__(self) -> int:
        return len(self._pass.columns.name)

    @overload
    def __getitem__(self, index: int) -> Node: ...
    @overload
    def __getitem__(self, index: slice) -> list[Node]: ...
    def __getitem__(self, index: int | slice) -> Node | list[Node]:
        if isinstance(index, slice):
            return [Node(self._pass, row) for row in range(len(self))[index]]
        return Node(self._pass, range(len(self))[index])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        shown = [repr(node) for node in self[:20]]
        rest = [f"... {len(self) - len(shown):,} more"] if len(self) > len(shown) else []
        return "[" + ",\n ".join(shown + rest) + "]"


@dataclass(frozen=True, slots=True)
class SavedStorage:
    """One storage that the graph kept for backward, however many nodes share it."""

    node: int
    """The node that saved it first, whose `saved_bytes` counts it."""
    nbytes: int
    spec: TensorSpec
    released_ns: int | None
    """When the last node that needed it let go. `None` if the graph still held it afterwards."""


@dataclass(eq=False, repr=False)
class Pass:
    """One call of the autograd engine. See `docs/python-api.md` for each attribute."""

    status: Status
    thread: Thread
    location: Location | None
    kind: Literal["backward", "grad"]
    start_ns: int
    duration_ns: int | None
    columns: NodeColumns
    edges: list[tuple[int, int]] = field(default_factory=list)
    edge_slots: list[int] = field(default_factory=list)
    """For each edge, which of its target's `gradients` it feeds."""
    edge_values: list[list[float] | None] | None = None
    """For each edge of a small graph, the gradient that it carried, if that was tiny."""
    roots: list[int] = field(default_factory=list)
    parent: Pass | None = None
    parent_node: int | None = None
    create_graph: bool | None = None
    retain_graph: bool | None = None
    error: str | None = None
    stopped_at: int | None = None
    """The node in which the pass failed or crashed, or before which it was interrupted."""
    saved: list[SavedStorage] | None = None
    number: int = 1
    """Its place among all of the recording's passes, including any that were dropped."""

    @property
    def nodes(self) -> Sequence[Node]:
        return _Nodes(self)

    @cached_property
    def handoffs(self) -> list[Handoff]:
        return find_handoffs(self)

    def __repr__(self) -> str:
        return f"<Pass {self.kind}, {self.status}, {len(self.nodes):,} nodes>"
