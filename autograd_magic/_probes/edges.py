"""Measures what single edges carry, where the norms at the nodes cannot tell."""

from collections import Counter

from .._model import Location
from .._rules.node_kinds import is_steep
from .._torch.facts_tensors import has_unbounded_slope, input_node
from .._torch.graph import is_custom
from .._torch.live_pass import Gradients, LivePass, PassWatcher
from .._torch.tensors import Norm, fetch, norms
from .context import Context
from .pass_failures import definition_of


class EdgeWatcher(PassWatcher):
    """A node's incoming norm covers an edge that is alone in feeding it, if the node runs."""

    def __init__(self, context: Context, live: LivePass) -> None:
        graph = self._graph = live.graph
        self.definitions: dict[int, Location] = {}
        self.withheld: dict[tuple[int, int], int] = {}
        self.steep: frozenset[int] = frozenset()
        self._measured: set[tuple[int, int]] = set()
        self._sent: list[tuple[tuple[int, int], Norm]] = []
        self.results: set[int] = set()
        """The nodes whose incoming gradients `autograd.grad` returns."""
        self.confirmed: dict[tuple[int, int], float] = {}
        """Edges that were measured elsewhere."""
        self._fed: set[int] = set()
        samples = dict(zip(graph.names, graph.nodes, strict=True))
        custom = {name for name, node in samples.items() if is_custom(node)}
        for index, name in enumerate(graph.names) if custom else ():
            if name in custom and (found := definition_of(context, graph.nodes[index])):
                self.definitions[index] = found
        if not context.light:
            self._choose_edges(live, {name for name in samples if is_steep(name)} | custom)
        self._watched = {source for source, _ in self._measured} | self.definitions.keys()
        if self._watched:
            self.after_node = self._node_ends
        if self.definitions:
            self.before_node = self._node_begins

    def _choose_edges(self, live: LivePass, steep_names: set[str]) -> None:
        graph = live.graph
        if steep_names:
            self.steep = frozenset(
                index
                for index, name in enumerate(graph.names)
                if name in steep_names and has_unbounded_slope(graph.nodes[index])
            )
        if self.steep:
            feeds = Counter(target for _, target in graph.edges)
            self._measured = {e for e in graph.edges if e[0] in self.steep and feeds[e[1]] > 1}
        if not live.call.accumulates:
            ends = {graph.index.get(input_node(tensor)) for tensor in live.call.inputs}
            ids = {id(tensor) for tensor in live.call.inputs}
            ends.update(index for index, leaf in graph.leaves.items() if id(leaf) in ids)
            self.results = {index for index in ends if index is not None}
            self._measured.update(edge for edge in graph.edges if edge[1] in ends)

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        if index in self.definitions and any(gradient is not None for gradient in gradients):
            self._fed.add(index)

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        if index not in self._watched:
            return
        children = self._graph.nodes[index].next_functions
        for position, ((child, _), gradient) in enumerate(zip(children, gradients, strict=False)):
            if child is None:
                continue
            edge = index, self._graph.index[child]
            if gradient is None and index in self._fed:
                self.withheld[edge] = position
            elif edge in self._measured and (found := norms([gradient])):
                self._sent.append((edge, found[0]))

    def sent(self) -> dict[tuple[int, int], float]:
        numbers = fetch([norm for _, norm in self._sent]) if self._sent else []
        totals: dict[tuple[int, int], float] = {}
        for (edge, _), number in zip(self._sent, numbers, strict=True):
            totals[edge] = totals.get(edge, 0.0) + number
        self._sent.clear()
        return totals | self.confirmed
