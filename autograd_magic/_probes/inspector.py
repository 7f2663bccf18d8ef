"""Hands each op that the observers see to the part that has to know about it."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled

from .._runtime.observer import ThreadObserver
from .._runtime.sites import NOWHERE, Site
from .._torch.facts_ops import Op, classify, known_ops
from .._torch.facts_tensors import (
    LAYERS_FOLDER,
    OPTIMIZERS_FOLDER,
    PARAMETER_COPY,
    PARAMETER_NEW,
    address,
    is_being_transformed,
    without_torch_function,
)
from .context import Context
from .flow import Flow
from .gradients import CLEARING, Gradients
from .leaves import Leaves
from .models import Models
from .op_failures import OpFailures
from .tags import merged

Handler = Callable[[Op, Sequence[Any], Any, FrameType], None]

_ESCAPES = ("item", "tolist", "numpy", "__array__", "__float__", "__int__")
_BRANCHES = ("__bool__", "__index__", "equal", "allclose")
_NESTED = (list, tuple)
_MAX_ENTRIES = 4096


def _tensors_in(result: object) -> list[Tensor]:
    """Two levels are enough for a recurrent layer's `output, (hidden, cell)`."""
    if issubclass(type(result), Tensor):
        return [result]  # type: ignore[list-item]
    found = []
    for item in result if isinstance(result, _NESTED) else ():
        members = item if isinstance(item, _NESTED) else (item,)
        found += [member for member in members if issubclass(type(member), Tensor)]
    return found


def _flattened(values: Sequence[Any]) -> Sequence[Any]:
    """The entries of a small matrix that was written out as nested lists."""
    for _ in range(3):
        if sum(len(value) for value in values if type(value) in _NESTED) > _MAX_ENTRIES:
            break
        values = [x for value in values for x in (value if type(value) in _NESTED else (value,))]
    return values


class OpInspector:
    def __init__(
        self,
        context: Context,
        leaves: Leaves,
        flow: Flow,
        gradients: Gradients,
        failures: OpFailures,
        models: Models,
    ) -> None:
        self._context, self._leaves, self._flow = context, leaves, flow
        self._gradients, self._failures, self._models = gradients, failures, models
        self._handlers: dict[str, Handler] = {
            "get grad": lambda op, args, result, frame: gradients.read(args[0], result, frame),
            "set grad": lambda op, args, _, frame: gradients.assigned(args[0], args[1], frame),
            "delete grad": lambda op, args, _, frame: gradients.assigned(args[0], None, frame),
            "get is_leaf": lambda op, args, leaf, frame: gradients.leaf_checked(
                args[0], leaf, frame
            ),
            "_set_grad_enabled": lambda op, args, _, frame: flow.cuts.grad_mode_set(args[0], frame),
            "set data": self._data_replaced,
            "set requires_grad": self._switched,
            "requires_grad_": self._switched,
            "detach_": self._detached,
            **dict.fromkeys(_ESCAPES, self._escaped),
            **dict.fromkeys(_BRANCHES, self._branched),
        }

    def op_ran(
        self,
        observer: ThreadObserver,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
        frame: FrameType,
        site: Site | None,
    ) -> None:
        op = known_ops.get(func) or classify(func)
        if site is None:
            handler = self._handlers.get(op.key)
            if op.ignored and handler is None:
                return
            if observer.steps and self._is_optimizers_own(observer, op, frame):
                return
            if handler is not None and not is_being_transformed():
                with without_torch_function():
                    handler(op, args, result, frame)
                return
        if op.ignored or is_being_transformed():
            return
        flow = self._flow
        with without_torch_function():
            if op.plain and type(result) is Tensor and not kwargs and site is not None:
                flow.follow(op, flow.inputs(args), args, result, frame, site)
            else:
                self._follow(observer, op, args, kwargs, result, frame, site)

    def op_failed(
        self,
        func: Callable[..., Any],
        args: Sequence[Any],
        kwargs: dict[str, Any],
        error: Exception,
        frame: FrameType,
    ) -> None:
        if not is_being_transformed():
            with without_torch_function():
                self._failures.note(
                    known_ops.get(func) or classify(func), args, kwargs, error, frame
                )

    def wrapped(self, wrapper: Tensor, source: object, frame: FrameType) -> None:
        if not is_being_transformed():
            with without_torch_function():
                site = self._context.session.observation.sites.at(frame, None)
                if frame.f_code is PARAMETER_COPY:
                    self._flow.copied(wrapper, frame.f_locals["self"], site)
                    return
                is_layer = frame.f_code.co_filename.startswith(LAYERS_FOLDER)
                self._flow.wrapped(wrapper, source, site, is_layer or self._context.is_users(frame))

    def step_begins(self, frame: FrameType) -> bool:
        with without_torch_function():
            has_closure = self._gradients.step_begins(frame)
            if self._context.thread.passes in (1, 2) or self._context.step in (
                1,
                2,
            ):  # A function's model may be gone by the end.
                self._models.describe_unreached(frame)
            return has_closure

    def step_ends(self) -> None:
        with without_torch_function():
            self._gradients.step_ends()

    @staticmethod
    def _is_optimizers_own(observer: ThreadObserver, op: Op, frame: FrameType) -> bool:
        code = frame.f_code
        if code.co_name == "zero_grad" or op.key in CLEARING:
            return False
        return not observer.steps[-1] or code.co_filename.startswith(OPTIMIZERS_FOLDER)

    def _follow(
        self,
        observer: ThreadObserver,
        op: Op,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        result: Any,
        frame: FrameType,
        site: Site | None,
    ) -> None:
        flow = self._flow
        arguments = (*args, *kwargs.values()) if kwargs else args
        written: Any = arguments[0] if arguments and (op.writes or kwargs.get("inplace")) else None
        written = kwargs.get("out", written)
        if op.key == "embedding" and kwargs.get("max_norm") is not None:
            self._gradients.written(op, arguments[1], kwargs, frame)
        for target in _tensors_in(written):
            self._gradients.written(op, target, kwargs, frame)
        if observer.enclosing is not NOWHERE and not is_grad_enabled() and _tensors_in(args):
            return  # The arithmetic of a custom backward.
        sources = arguments[:1] if op.one_operand else arguments[op.from_template :]
        if op.key == "grad":
            sources = arguments[:1]
        elif op.from_data:
            sources = _flattened(sources)
        inputs = flow.inputs(sources)
        if issubclass(type(written), Tensor):
            flow.follow_write(op, inputs, arguments, written, frame, site)
        elif written is None:
            for tensor in _tensors_in(result):
                if self._context.tags.of(tensor) is None:  # `to` can return its argument.
                    flow.follow(op, inputs, arguments, tensor, frame, site)

    def _escaped(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        tag = self._flow.tag_of(args[0])
        self._flow.cuts.escaped(op, tag, result, frame)
        if not args[0].is_floating_point():
            self._branched(op, args, result, frame)

    def _branched(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        if self._context.site(frame).module is not None:
            self._context.branched_on_values = True

    def _data_replaced(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        tensor, source = args[0], self._flow.tag_of(args[1])
        tag = self._flow.tag_of(tensor)
        if tag.leaf is not None:
            self._leaves.by_address[address(tensor)] = tag.leaf
            self._gradients.changed_by_hand(tag.leaf, self._context.line(frame))
        own = tag.leaf.facts.bit if tag.leaf else 0
        if source.live & ~own:
            cut = self._flow.cuts.cut_by(op, None, frame)._replace(op="data")
            tag.mark(cuts=merged(tag.marks and tag.marks.cuts, {cut: source.live & ~own}))

    def _switched(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        tensor = args[0]
        tag = self._flow.tag_of(tensor)
        if tensor.is_leaf and (tensor.requires_grad or tag.leaf is not None):
            if tag.leaf is not None and not tensor.requires_grad:
                tag.leaf.frozen_at = self._context.line(frame)
            elif tag.site is NOWHERE and tag.leaf is None:
                tag.site = self._context.site(frame)
            # A tensor subclass becomes a parameter by a flag, which is set only after this.
            self._leaves.adopt(tag, tensor, is_parameter=frame.f_code is PARAMETER_NEW)

    def _detached(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        tag = self._flow.tag_of(args[0])
        if tag.leaf is not None:
            self._switched(op, args, result, frame)
        elif tag.live:
            cut = self._flow.cuts.cut_by(op, None, frame)
            tag.mark(cuts=merged(tag.marks and tag.marks.cuts, {cut: tag.live}), chained_steps=0)
            tag.live = 0
