"""How to tell which nodes an op made, including ops that no torch function mode sees."""

import functools
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch
from torch.autograd.function import BackwardCFunction

from .compiled import never_compiled
from .graph import RawNode
from .patches import Patches
from .stand_ins import stand_in_for

next_sequence_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
"""Counts the nodes that this thread has made."""

MODULE_CALL: CodeType = torch.nn.Module._call_impl.__code__
NODE_ENTRIES: tuple[CodeType, ...] = tuple(
    getattr(BackwardCFunction, name).__code__
    for name in ("apply", "apply_boxed")
    if hasattr(BackwardCFunction, name)
)
"""The outermost Python frames of a custom Function's backward."""


def called_module(frame: FrameType) -> torch.nn.Module:
    module: torch.nn.Module = frame.f_locals["self"]
    return module


def is_stateless(module: torch.nn.Module) -> bool:
    return not (module._parameters or module._modules)


def uncompiled(module: torch.nn.Module) -> torch.nn.Module:
    children: Any = module._modules  # TorchScript's has no `get`.
    inner = children["_orig_mod"] if "_orig_mod" in children else None  # noqa: SIM401
    return module if inner is None else inner


def nodes_made(result: object, first: int, end: int) -> Iterator[RawNode]:
    """The nodes behind `result` with sequence numbers in the given range."""
    values = result if isinstance(result, tuple | list) else (result,)
    with torch._C.DisableTorchFunction():
        pending = [value.grad_fn for value in values if isinstance(value, torch.Tensor)]
    seen = set()
    while pending:
        node: Any = pending.pop()
        number = -1 if node is None else node._sequence_nr()
        # An input from another thread can carry the same number as one of the new nodes.
        if first <= number < end and number not in seen:
            seen.add(number)
            yield node
            pending += [child for child, _ in node.next_functions]


def function_code(node: RawNode, method_name: str) -> CodeType | None:
    """The code of a custom Function's "forward" or "backward", under any decorators."""
    method: Any = getattr(getattr(node, "_forward_cls", None), method_name, None)
    while hasattr(method, "__wrapped__"):
        method = method.__wrapped__
    return getattr(method, "__code__", None)


def watch_custom_functions(
    patches: Patches, created: Callable[[RawNode, int, FrameType], None]
) -> None:
    """Reports each custom Function's node, with its sequence number, before its forward runs."""
    before = next_sequence_number()
    BackwardCFunction()
    # Newer versions of torch number the node before calling `__init__`, older ones after.
    already_counted = next_sequence_number() - before

    @never_compiled
    def announce(node: RawNode) -> None:
        created(node, next_sequence_number() - already_counted, sys._getframe(1))

    patches.set(BackwardCFunction, "__init__", announce)


def watch_torchscript(patches: Patches, ran: Callable[[object, int, FrameType], None]) -> None:
    """Reports each TorchScript call's result, with the first sequence number that it could use."""

    def watched(call: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(call)
        def watched_call(*args: object, **kwargs: object) -> object:
            first = next_sequence_number()
            result = stand_in_for(sys._getframe(1))(call, args, kwargs)
            ran(result, first, sys._getframe(1))
            return result

        return watched_call

    for kind in (torch._C.ScriptFunction, torch._C.ScriptMethod):
        patches.set(kind, "__call__", watched(kind.__call__))
