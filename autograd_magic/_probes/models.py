"""Says where in the user's models a leaf belongs, for leaves that no pass has described."""

from collections.abc import Iterator
from types import FrameType

from torch import nn

from .._runtime.names import members_of
from .context import Context
from .leaves import LeafState, Leaves

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ParameterList, nn.ModuleDict, nn.ParameterDict)


def _owners(model: nn.Module) -> Iterator[tuple[nn.Module, tuple[nn.Module, ...]]]:
    pending: list[tuple[nn.Module, tuple[nn.Module, ...]]] = [(model, ())]
    seen = set()
    while pending:
        module, above = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module, above
            children = (child for child in list(module._modules.values()) if child is not None)
            pending += [(child, (*above, module)) for child in children]


def _unregistered(module: nn.Module) -> Iterator[object]:
    """The parameters in the module's plain lists and dictionaries."""
    for name, value in vars(module).copy().items():
        if type(value) in (list, dict) and not name.startswith("_"):
            for _, member in members_of(name, value):
                if issubclass(type(member), nn.Module):
                    for inner, _ in _owners(member):
                        yield from list(inner._parameters.values())
                elif issubclass(type(member), nn.Parameter):
                    yield member


class Models:
    def __init__(self, context: Context, leaves: Leaves) -> None:
        self._context, self._leaves = context, leaves

    def describe_unreached(self, frame: FrameType) -> None:
        context = self._context
        states = list(self._leaves.alive())
        unnamed = [
            (state, tensor)
            for state, tensor in states
            if state.facts.name is None
            and not state.facts.got_gradient
            and (state.facts.trainable or not state.facts.is_parameter or not context.step)
        ]
        if unnamed:
            names = context.names(frame)
            try:
                for state, tensor in unnamed:
                    state.facts.name, _ = names.of_leaf(tensor)
            finally:
                names.close()
        trainable = [state for state, _ in states if state.facts.trainable]
        models = context.session.observation.sites.outermost_modules()
        is_stepped = any(state.facts.steps for state in trainable)
        if any(not s.facts.got_gradient or (is_stepped and not s.facts.steps) for s in trainable):
            for model in models:
                self._place(model)
            for state in trainable if is_stepped else ():
                state.facts.is_stray |= self._is_made_in_passing(state)

    def _place(self, model: nn.Module) -> None:
        for module, above in _owners(model):
            for parameter in list(module._parameters.values()):
                tag = None if parameter is None else self._context.tags.of(parameter)
                if tag is not None and tag.leaf is not None:
                    self._describe(tag.leaf, model, (*above, module))
            for stray in _unregistered(module) if self._is_users(module) else ():
                tag = self._context.tags.of(stray)
                if tag is not None and tag.leaf is not None:
                    tag.leaf.facts.is_stray = True

    @staticmethod
    def _is_made_in_passing(state: LeafState) -> bool:
        """Inside a forward pass, or only to be scaled or moved and then forgotten."""
        facts = state.facts
        is_forgotten = facts.name is None and facts.made_at and facts.made_at == facts.used_at
        is_scaled = is_forgotten and not state.used_by_module
        return (
            facts.is_parameter and state.made_by_user and bool(state.tag.site.module or is_scaled)
        )

    def _describe(self, state: LeafState, model: nn.Module, path: tuple[nn.Module, ...]) -> None:
        is_chosen = (nn.ModuleDict, nn.ParameterDict)
        if self._context.branched_on_values:
            is_chosen += (nn.ModuleList, nn.ParameterList)  # type: ignore[assignment]
        state.facts.model = id(model)
        state.facts.optional = any(
            isinstance(module, is_chosen) or self._is_a_librarys_model(module) for module in path
        )

    def _is_a_librarys_model(self, module: nn.Module) -> bool:
        is_composite = bool(module._modules) and not isinstance(module, _CONTAINERS)
        return is_composite and not self._is_users(module)

    def _is_users(self, module: nn.Module) -> bool:
        code = getattr(type(module).forward, "__code__", None)
        return bool(code and self._context.session.sources.line_in(code, code.co_firstlineno))
