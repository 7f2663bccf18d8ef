"""Tells whether a saved tensor's memory is the graph's, or would be held without it.

Every alias, however it was made, is a reference to the storage or to one of its tensors. So the
references are counted, and compared with those that the graph accounts for.
"""

import functools
import sys
from typing import Any

import torch
from torch import Tensor

from . import private
from .graph import RawNode
from .saved import blocks, is_plain


def producer_of(tensor: Tensor, saver: RawNode | None) -> RawNode | None:
    """The node whose op made its memory, if any. `saver` is given for a node's own result."""
    if saver is None:
        base = tensor._base
        saver = (tensor if base is None else base).grad_fn
    if saver is None or not (writes := tensor._version):
        return saver
    # Each write in place has put a node before the first. A buffer had none to begin with.
    node = saver
    for _ in range(writes):
        edges = node.next_functions
        if not edges:
            break
        node = edges[0][0]
        if node is None:
            return None
    return saver


class _References:
    """A tensor, and how many references to it are the graph's or ours."""

    __slots__ = ("known", "tensor")

    def __init__(self, tensor: Tensor, known: int = 0) -> None:
        self.tensor, self.known = tensor, known

    def references(self) -> tuple[int, int]:
        """The reference counts in Python and in C++."""
        return sys.getrefcount(self.tensor), self.tensor._use_count()  # type: ignore[attr-defined]

    def has_others(self) -> bool:
        (in_python, in_cpp), (alone, for_cpp) = self.references(), _calibration()
        return in_python + in_cpp > alone + self.known + (for_cpp if in_cpp > 1 else 0)


@functools.cache
def _calibration() -> tuple[int, int]:
    """The count for a tensor that nobody holds, and what the first holder in C++ adds besides."""
    with torch.inference_mode(False):
        probe = _References(torch.empty(1, device="cpu"))
        alone = sum(probe.references())
        view = probe.tensor.view(1)
        viewed = sum(probe.references())
        del view
    return alone, viewed - alone - 1


def _count_references(
    slots: list[int], tensors: dict[int, Tensor]
) -> tuple[list[_References], int]:
    """The known references to these tensors and their bases, and how many use the storage."""
    counted: dict[int, _References] = {}
    users = 0
    pending: list[tuple[Any, int]] = [(tensors[key], 1) for key in slots]
    while pending:
        tensor, references = pending.pop()
        if id(tensor) not in counted:
            counted[id(tensor)] = _References(tensor, known=id(tensor) in tensors)
            if private.is_wrapped(tensor):
                pending.append((private.unwrapped(tensor), 1))
            else:
                users += 1
            if tensor._base is not None:
                # The view of a wrapper holds its base again, in order to replay itself.
                is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
                pending.append((tensor._base, 1 + is_wrapper))
        counted[id(tensor)].known += references
    return list(counted.values()), users


def is_held_elsewhere(identity: int, slots: list[int], tensors: dict[int, Tensor]) -> bool:
    """Whether anything but the graph holds the storage.

    `slots` has an id for each saved use of it. We must hold those only in `tensors`.
    """
    if len(slots) == 1:  # The usual mask or index.
        lone = _References(tensors[slots[0]], known=2)
        if is_plain(lone.tensor) and lone.tensor._base is None:
            return _is_shared(lone.tensor.untyped_storage(), 1) or lone.has_others()
        del lone
    block = {block._cdata: block for block in blocks(tensors[slots[0]])}[identity]
    counted, users = _count_references(slots, tensors)
    return _is_shared(block, users) or any(each.has_others() for each in counted)


def _is_shared(block: torch.UntypedStorage, users: int) -> bool:
    # One that cannot be resized is borrowed: from NumPy, a mapped file or another process.
    return not block.resizable() or private.storage_use_count(block._cdata) - 1 > users
