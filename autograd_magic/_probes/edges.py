"""Measures what single edges carry, where the norms at the nodes cannot tell."""

from collections import Counter

from .._analysis.ops import is_steep
from .._model.evidence.history import PassFacts
from .._model.evidence.topics import Topic
from .._torch.graph import Graph, is_custom
from .._torch.live_pass import Gradients, LivePass, PassWatcher
from .._torch.op_kinds import has_unbounded_derivative, input_node
from .._torch.tensor_identity import without_torch_function
from .._torch.tensors import Norm, fetch, norms
from .probe import OpenPass, Probe

Edge = tuple[int, int]


def result_nodes(live: LivePass) -> set[int]:
    """The nodes whose incoming gradients `autograd.grad` returns."""
    graph, inputs = live.graph, () if live.call.accumulates else live.call.inputs
    ids = set(map(id, inputs))
    ends = {graph.index.get(input_node(tensor)) for tensor in inputs}
    ends.update(index for index, leaf in graph.leaves.items() if id(leaf) in ids)
    return {index for index in ends if index is not None}


class Edges(Probe):
    """A node's incoming norm covers an edge that is alone in feeding it, if the node runs."""

    provides = Topic.EDGES
    reads_values = True

    def pass_begins(self, opened: OpenPass) -> PassWatcher | None:
        live, graph = opened.described.live, opened.described.live.graph
        samples = dict(zip(graph.names, graph.nodes, strict=True))
        names = {name for name, node in samples.items() if is_steep(name) or is_custom(node)}
        steep = opened.facts.steep = frozenset(
            index
            for index, name in enumerate(graph.names if names else ())
            if name in names and has_unbounded_derivative(graph.nodes[index])
        )
        measured: set[Edge] = set()
        if steep:
            feeds = Counter(target for _, target in graph.edges)
            measured = {edge for edge in graph.edges if edge[0] in steep and feeds[edge[1]] > 1}
        if not live.call.accumulates:
            ends = result_nodes(live)
            measured.update(edge for edge in graph.edges if edge[1] in ends)
        return _Watcher(graph, measured, opened.facts) if measured else None


class _Watcher(PassWatcher):
    def __init__(self, graph: Graph, measured: set[Edge], facts: PassFacts) -> None:
        self._graph, self._measured, self._facts = graph, measured, facts
        self._sources = {source for source, _ in measured}
        self._sent: list[tuple[Edge, Norm]] = []
        self.after_node = self._node_ends

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        if index not in self._sources:
            return
        children = self._graph.nodes[index].next_functions
        for (child, _), gradient in zip(children, gradients, strict=False):
            edge = index, self._graph.index.get(child, -1)
            if edge in self._measured and (found := norms([gradient])):
                self._sent.append((edge, found[0]))

    def finish(self, error: BaseException | None) -> None:
        sent, self._sent = self._sent[:], []
        totals: dict[Edge, float] = {}
        with without_torch_function():
            for (edge, _), number in zip(sent, fetch([norm for _, norm in sent]), strict=True):
                totals[edge] = totals.get(edge, 0.0) + number
        self._facts.sent = totals | self._facts.sent
