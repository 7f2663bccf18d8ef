"""Ways through a pass's graph."""

from collections.abc import Container, Iterable
from functools import cached_property

from ...model import Pass
from .facts import PassFacts

Neighbours = list[list[int]]


def children_of(run: Pass, without: Container[tuple[int, int]] = ()) -> Neighbours:
    children: Neighbours = [[] for _ in run.columns.name]
    for edge in run.edges:
        if edge not in without:
            children[edge[0]].append(edge[1])
    return children


def descendants(children: Neighbours, starts: Iterable[int]) -> set[int]:
    """With the starts themselves."""
    found = set(starts)
    pending = list(found)
    while pending:
        for child in children[pending.pop()]:
            if child not in found:
                found.add(child)
                pending.append(child)
    return found


class Paths:
    """Builds nothing until it is asked, which in a healthy pass it seldom is."""

    def __init__(self, facts: PassFacts) -> None:
        self._facts = facts
        self._norms = facts.run.columns.grad_norm

    @cached_property
    def children(self) -> Neighbours:
        return children_of(self._facts.run)

    @cached_property
    def parents(self) -> Neighbours:
        parents: Neighbours = [[] for _ in self._norms]
        for source, target in self._facts.run.edges:
            parents[target].append(source)
        return parents

    def main_route(self, end: int) -> list[int]:
        """From a root to `end`, along which most of its gradient came."""
        route = [end]
        while (parent := self._main_parent(route[-1])) is not None:
            route.append(parent)
        return route[::-1]

    def _main_parent(self, node: int) -> int | None:
        """Where an edge was not measured, what entered its source stands in for it."""
        sent, norms = self._facts.sent, self._norms
        parents = [parent for parent in self.parents[node] if norms[parent] is not None]
        for parent in parents:
            if sent.get((parent, node), 0) > (norms[node] or 0) / 3:
                return parent
        return max(parents, key=lambda p: sent.get((p, node), norms[p] or 0), default=None)
