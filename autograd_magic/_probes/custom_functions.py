"""Notes the inputs for which the `backward` of a Function of the user's returned `None`."""

from .._model import Location
from .._model.evidence.history import PassFacts
from .._model.evidence.topics import Topic
from .._torch.creation import function_code
from .._torch.graph import Graph, RawNode, is_custom
from .._torch.live_pass import Gradients, PassWatcher
from .probe import Context, OpenPass, Probe


def definition_of(context: Context, node: RawNode) -> Location | None:
    """The last line of a custom Function's `backward`, if that is the user's."""
    code = function_code(node, "backward")
    if code is None:
        return None
    last = max(line or 0 for _, _, line in code.co_lines())
    return context.session.sources.line_in(code, last)


class CustomFunctions(Probe):
    provides = Topic.RETURNED_NONE

    def pass_begins(self, opened: OpenPass) -> PassWatcher | None:
        graph, definitions = opened.described.live.graph, opened.facts.definitions
        samples = dict(zip(graph.names, graph.nodes, strict=True))
        custom = {name for name, node in samples.items() if is_custom(node)}
        for index, name in enumerate(graph.names) if custom else ():
            if name in custom and (found := definition_of(self._context, graph.nodes[index])):
                definitions[index] = found
        return _Watcher(graph, opened.facts) if definitions else None


class _Watcher(PassWatcher):
    def __init__(self, graph: Graph, facts: PassFacts) -> None:
        self._graph, self._facts = graph, facts
        self._fed: set[int] = set()
        self.before_node, self.after_node = self._node_begins, self._node_ends

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        if index in self._facts.definitions and any(each is not None for each in gradients):
            self._fed.add(index)

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        children = self._graph.nodes[index].next_functions if index in self._fed else ()
        for position, ((child, _), gradient) in enumerate(zip(children, gradients, strict=False)):
            if child is not None and gradient is None:
                self._facts.returned_none[index, self._graph.index[child]] = position
