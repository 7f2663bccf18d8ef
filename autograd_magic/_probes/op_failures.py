"""Looks at the operands of an op that raised, while they are still there."""

from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from .._model.evidence.failures import (
    Failure,
    ForbiddenWrite,
    MixedDevices,
    NoHistory,
    NonScalar,
    Operand,
)
from .._model.evidence.history import Cuts
from .._runtime.names import Names
from .._torch.facts_ops import Op
from .._torch.facts_tensors import base_of, revive
from .._torch.tensors import Specs
from .context import Context
from .flow import Flow
from .pass_recorder import describe_error
from .tags import Tag, merged

_NOT_SCALAR = ("only for scalar outputs", "Mismatch in shape: grad_output")
_NO_HISTORY = "does not require grad and does not have a grad_fn"
_BAD_INPUT = "differentiated Tensor"
_LEAF_WRITE = "leaf Variable that requires grad"
_VIEW_WRITE = ("is being modified inplace", "has been modified inplace")
_DEVICE_WORDS = ("device", "Input type", "backend", "CPU", "CUDA", "MPS")


def all_cuts(tag: Tag) -> Cuts:
    return (tag.marks and merged(tag.marks.guessed_cuts, tag.marks.cuts)) or {}


class OpFailures:
    def __init__(self, context: Context, flow: Flow, failed: Callable[[Failure], None]) -> None:
        self._context, self._flow, self._failed = context, flow, failed

    def note(
        self,
        op: Op,
        args: Sequence[Any],
        kwargs: dict[str, Any],
        error: Exception,
        frame: FrameType,
    ) -> None:
        if not isinstance(error, RuntimeError):
            return
        arguments = (*args, *kwargs.values())
        text, names = describe_error(error), self._context.names(frame)
        try:
            if op.key in ("backward", "grad"):
                failure = self._of_backward_call(text, arguments, names, frame)
            else:
                failure = self._of_op(op, text, self._tensors(arguments), names, frame)
        finally:
            names.close()
        if failure is not None:
            self._failed(failure)

    def _tensors(self, values: Sequence[Any]) -> list[tuple[Tag, Tensor]]:
        tags = self._flow.inputs(values)
        return [(tag, tensor) for tag in tags if (tensor := revive(tag)) is not None]

    def _of_backward_call(
        self, text: str, arguments: Sequence[Any], names: Names, frame: FrameType
    ) -> Failure | None:
        location, roots = self._context.line(frame), self._tensors(arguments[:1])
        for tag, root in roots:
            if any(words in text for words in _NOT_SCALAR) and (
                root.numel() != 1 or len(roots) == 1
            ):
                shape = Specs().of(root).shape
                return NonScalar(text, location, names.of_leaf(root)[0], shape, tag.site.location)
            if _NO_HISTORY in text and not root.requires_grad:
                return NoHistory(text, location, all_cuts(tag), tag.site.location)
        if _BAD_INPUT in text and roots:
            return self._of_input(text, roots[0][0], self._tensors(arguments[1:2]), names, frame)
        return None

    def _of_input(
        self,
        text: str,
        root: Tag,
        inputs: Sequence[tuple[Tag, Tensor]],
        names: Names,
        frame: FrameType,
    ) -> Failure | None:
        suspects = [(tag, tensor) for tag, tensor in inputs if not tensor.requires_grad]
        suspects += [(tag, tensor) for tag, tensor in inputs if tag.live & ~root.live]
        suspects += [(tag, tensor) for tag, tensor in inputs if tag.leaf is None]
        for tag, tensor in suspects or inputs[: len(inputs) == 1]:
            lost = tag.live & ~root.live
            cuts = {cut: bits & lost for cut, bits in all_cuts(root).items() if bits & lost}
            name, location = names.of_leaf(tensor)[0], self._context.line(frame)
            made_at = tag.site.location
            return NoHistory(text, location, cuts, made_at, True, name, tensor.requires_grad)
        return None

    def _of_op(
        self,
        op: Op,
        text: str,
        operands: Sequence[tuple[Tag, Tensor]],
        names: Names,
        frame: FrameType,
    ) -> Failure | None:
        site = self._context.site(frame)
        if operands and (_LEAF_WRITE in text or any(words in text for words in _VIEW_WRITE)):
            tag, target = operands[0]
            if _LEAF_WRITE in text and (base := base_of(target)) is not None:
                tag, target = self._flow.tag_of(base), base
            name, made_at = names.of_leaf(target)[0], tag.site.location
            return ForbiddenWrite(text, site.location, op.name, name, _LEAF_WRITE in text, made_at)
        devices = {tensor.device for _, tensor in operands}
        if len(devices) > 1 and any(words in text for words in _DEVICE_WORDS):
            specs = Specs()
            found = tuple(
                Operand(
                    names.of_leaf(x)[0], specs.of(x), tag.site.location, isinstance(x, Parameter)
                )
                for tag, x in operands
            )
            module = names.of_module(site.module) if site.module else None
            return MixedDevices(text, site.location, op.name, module, found)
        return None
