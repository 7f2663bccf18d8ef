"""Says where in the user's models a leaf belongs, for leaves that no pass has described."""

import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

from torch import nn

from .._model.evidence.topics import Topic
from .._runtime.names import members_of
from .._torch.modules import own_children, own_parameters
from .._torch.op_kinds import ESCAPING, Op
from .inspector import OpInspector
from .probe import Context, OpenPass, Probe
from .steps import Step, Steps
from .tags import LeafState

_BRANCHES = ("__bool__", "__index__", "equal", "allclose")
_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ParameterList, nn.ModuleDict, nn.ParameterDict)


def _owners(model: nn.Module) -> Iterator[tuple[nn.Module, tuple[nn.Module, ...]]]:
    pending: list[tuple[nn.Module, tuple[nn.Module, ...]]] = [(model, ())]
    seen = set()
    while pending:
        module, above = pending.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield module, above
            pending += [(child, (*above, module)) for child in own_children(module).values()]


def _unregistered(module: nn.Module) -> Iterator[object]:
    """The parameters in the module's plain lists and dictionaries."""
    for name, value in vars(module).copy().items():
        if type(value) in (list, dict) and not name.startswith("_"):
            for _, member in members_of(name, value):
                if issubclass(type(member), nn.Module):
                    for inner, _ in _owners(member):
                        yield from own_parameters(inner).values()
                elif issubclass(type(member), nn.Parameter):
                    yield member


class Models(Probe):
    provides = Topic.MODELS
    needs = (Topic.LEAVES,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        ops = context.probe(OpInspector)
        ops.on([*_BRANCHES, *ESCAPING], self._branched)
        context.probe(Steps).on_begin.append(self._step_begins)
        self._leaves, self._branched_on_values = ops.leaves, False

    def _branched(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        can_choose = op.key in _BRANCHES or not args[0].is_floating_point()
        if can_choose and self._context.site(frame).module is not None:
            self._branched_on_values = True

    def _step_begins(self, step: Step, frame: FrameType) -> None:
        """A function's model may be gone by the end."""
        if self._context.thread.iterations in (1, 2) or self._context.iteration in (1, 2):
            self.last_look(frame)

    def pass_ended(self, opened: OpenPass) -> None:
        count = self._context.iteration
        if opened.ends_iteration and count & (count - 1) == 0:
            self.last_look(sys._getframe())

    def last_look(self, frame: FrameType) -> None:
        context = self._context
        states = list(self._leaves.alive())
        unnamed = [
            (state, tensor)
            for state, tensor in states
            if state.evidence.name is None
            and not state.evidence.got_gradient
            and (
                state.evidence.trainable or not state.evidence.is_parameter or not context.iteration
            )
        ]
        if unnamed:
            names = context.names(frame)
            try:
                for state, tensor in unnamed:
                    state.evidence.name, _ = names.of_leaf(tensor)
            finally:
                names.close()
        trainable = [state for state, _ in states if state.evidence.trainable]
        models = context.session.observation.sites.outermost_modules()
        is_stepped = any(state.evidence.steps for state in trainable)
        if any(
            not s.evidence.got_gradient or (is_stepped and not s.evidence.steps) for s in trainable
        ):
            for model in models:
                self._place(model)
            for state in trainable if is_stepped else ():
                state.evidence.is_stray |= self._is_made_in_passing(state)

    def _place(self, model: nn.Module) -> None:
        for module, above in _owners(model):
            for parameter in own_parameters(module).values():
                tag = self._context.tags.of(parameter)
                if tag is not None and tag.leaf is not None:
                    self._describe(tag.leaf, model, (*above, module))
            for stray in _unregistered(module) if self._is_users(module) else ():
                tag = self._context.tags.of(stray)
                if tag is not None and tag.leaf is not None:
                    tag.leaf.evidence.is_stray = True

    @staticmethod
    def _is_made_in_passing(state: LeafState) -> bool:
        """Inside a forward pass, or only to be scaled or moved and then forgotten."""
        evidence = state.evidence
        is_forgotten = (
            evidence.name is None and evidence.made_at and evidence.made_at == evidence.used_at
        )
        is_scaled = is_forgotten and not state.used_by_module
        return (
            evidence.is_parameter
            and state.made_by_user
            and bool(state.tag.site.module or is_scaled)
        )

    def _describe(self, state: LeafState, model: nn.Module, path: tuple[nn.Module, ...]) -> None:
        is_chosen = (nn.ModuleDict, nn.ParameterDict)
        if self._branched_on_values:
            is_chosen += (nn.ModuleList, nn.ParameterList)  # type: ignore[assignment]
        state.evidence.model = id(model)
        state.evidence.optional = any(
            isinstance(module, is_chosen) or self._is_a_librarys_model(module) for module in path
        )

    def _is_a_librarys_model(self, module: nn.Module) -> bool:
        is_composite = bool(own_children(module)) and not isinstance(module, _CONTAINERS)
        return is_composite and not self._is_users(module)

    def _is_users(self, module: nn.Module) -> bool:
        code = getattr(type(module).forward, "__code__", None)
        return bool(code and self._context.session.sources.line_in(code, code.co_firstlineno))
