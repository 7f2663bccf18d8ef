"""Counts the memory that a graph keeps for backward: each storage once, parameters apart."""

from dataclasses import dataclass
from typing import Any

from .._engine.graph import Graph
from .._engine.saved import Unreadable, is_parameter, saved_tensors, saves_nothing, storages
from .._engine.tensors import Specs, unwatched
from .._model import SavedStorage, TensorSpec


@dataclass(slots=True)
class _Held:
    nbytes: int
    spec: TensorSpec
    holders: list[int]


class SavedMemory:
    def __init__(self, graph: Graph, specs: Specs) -> None:
        self.bytes_by_node: list[int | None] = [0] * len(graph.nodes)
        self._held: dict[int, _Held] = {}
        parameters: set[int] = set()
        idle = saves_nothing(set(map(type, graph.nodes)))
        savers = [index for index, node in enumerate(graph.nodes) if type(node) not in idle]
        with unwatched():
            for leaf in graph.leaves.values():
                try:
                    parameters.update(identity for identity, _ in storages(leaf))
                except Unreadable:
                    continue
            # In forward order, so that a storage is charged to the op that first kept it.
            for index in sorted(savers, key=graph.sequence_numbers.__getitem__):
                try:
                    self._count(graph, index, specs, parameters)
                except Unreadable:
                    self.bytes_by_node[index] = None

    def _count(self, graph: Graph, index: int, specs: Specs, parameters: set[int]) -> None:
        total = 0
        for _, tensor in saved_tensors(graph.nodes[index]):
            for identity, nbytes in storages(tensor):
                if identity in self._held:
                    self._held[identity].holders.append(index)
                elif nbytes and identity not in parameters and not is_parameter(tensor):
                    self._held[identity] = _Held(nbytes, specs.of(tensor), [index])
                    total += nbytes
        self.bytes_by_node[index] = total

    def storages(self, end_ns: list[int | None], retained: bool) -> list[SavedStorage]:
        """The engine lets go of a node's saved tensors as it ends, unless the graph is retained."""
        results = []
        for held in self._held.values():
            ends: list[Any] = list(map(end_ns.__getitem__, held.holders))
            released = None if retained or None in ends else max(ends)
            results.append(SavedStorage(held.holders[0], held.nbytes, held.spec, released))
        return results
