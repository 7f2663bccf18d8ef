"""Saves and restores `.grad`, and finds the tensors besides leaves that have one."""

import functools
import gc
import sys
import weakref
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .facts_tensors import revive
from .graph import Graph
from .patches import Patches
from .stand_ins import stand_in_for
from .tensors import unwatched

_COMPRESSED = (torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


@dataclass
class GradientSnapshot:
    owner: Tensor
    owner_version: int
    gradient: Tensor | None
    gradient_version: int
    copy: Tensor | None = None

    @classmethod
    def of(cls, owner: Tensor) -> "GradientSnapshot":
        with unwatched():
            # Reading `.grad` warns for a tensor that is only about to retain it.
            gradient = owner.grad if owner.is_leaf or owner.retains_grad else None
            return cls(owner, _version(owner), gradient, _version(gradient))

    def keep_values(self) -> None:
        """Needed when the engine is about to add to the gradient in place."""
        if self.gradient is not None:
            with unwatched(), torch.no_grad():
                self.copy = self.gradient.clone()

    def has_changed(self) -> bool:
        with unwatched():
            gradient = self.gradient
            return self.owner.grad is not gradient or _version(gradient) != self.gradient_version

    def owner_was_updated(self) -> bool:
        with unwatched():
            return _version(self.owner) != self.owner_version

    def restore(self) -> bool:
        """Returns whether the gradient is now exactly as it was."""
        with unwatched(), torch.no_grad():
            gradient = self.gradient
            self.owner.grad = gradient
            if gradient is None or self.copy is None:
                return _version(gradient) == self.gradient_version
            if gradient.layout in _COMPRESSED:
                gradient.resize_as_sparse_(self.copy)
            gradient.copy_(self.copy)
            return True


def _version(tensor: Tensor | None) -> int:
    return 0 if tensor is None or tensor.is_inference() else tensor._version


def has_tensor_hooks(leaf: Tensor) -> bool:
    with unwatched():
        return bool(leaf._backward_hooks or leaf._post_accumulate_grad_hooks)


def may_write_gradients_early(graph: Graph) -> bool:
    """A user's Function can write a `.grad` itself, before the engine comes to that leaf."""
    kinds = set(map(type, graph.nodes))
    functions = (getattr(kind, "_forward_cls", None) for kind in kinds)
    return any(f is not None and not f.__module__.startswith("torch.") for f in functions)


def updates_running_statistics(node: Any) -> bool:
    return "BatchNorm" in node.name() and bool(getattr(node, "_saved_training", True))


class RetainingTensors:
    """Tensors with `retain_grad()`. Nothing leads from a node to them, so we note the calls."""

    def __init__(self, patches: Patches) -> None:
        self._known: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()
        self._has_searched = False
        retain_grad = Tensor.retain_grad

        @functools.wraps(retain_grad)
        def noting_retain_grad(tensor: Tensor) -> None:
            stand_in_for(sys._getframe(1))(retain_grad, (tensor,), {})
            self._note(tensor)

        patches.set(Tensor, "retain_grad", noting_retain_grad)

    def _note(self, tensor: Tensor) -> None:
        # A search of memory can meet a tensor that torch has already emptied.
        with unwatched(), suppress(RuntimeError):
            if tensor.retains_grad:
                self._known[id(tensor)] = tensor

    def search_memory(self) -> None:
        """For graphs that were built before we could note anything. It takes tens of ms, once."""
        if not self._has_searched:
            self._has_searched = True
            for value in gc.get_objects():
                if issubclass(type(value), Tensor):
                    self._note(value)

    def within(self, graph: Graph, inputs: Any) -> list[Tensor]:
        """`inputs` are those of `backward(inputs=...)`, which retains their gradients too."""
        known = (revive(reference) for reference in self._known.valuerefs())
        candidates = [t for t in (*known, *inputs) if isinstance(t, Tensor)]
        found = []
        with unwatched():
            for tensor in candidates:
                try:
                    if tensor.grad_fn in graph.index:
                        found.append(tensor)
                except RuntimeError:
                    continue  # A view that may no longer be differentiated.
        return found
