"""Gives each leaf a bit of its own, and finds it again by its storage or its gradient's."""

import threading
from collections import Counter
from collections.abc import Iterator

from torch import Tensor
from torch.nn import Parameter

from .._model import Location
from .._model.evidence.history import UNKNOWN_LEAVES, Cut, Leaf
from .._runtime.sites import NOWHERE
from .._torch.tensor_identity import address, revive
from .probe import Context
from .tags import TIMELESS, LeafState, Tag, merged

MAX_LEAVES = 8192
_MAX_INPUTS_PER_LINE = 64
_NO_TENSOR = Tag(set())  # type: ignore[arg-type]  # Its referent is gone at once.
_NO_TENSOR.site = NOWHERE


class Leaves:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._history = context.history
        self._inputs_by_line: Counter[Location | None] = Counter()
        self.lock = threading.RLock()
        """Held while a leaf is given its state and its bit."""
        self.states: list[LeafState] = []
        self.by_address: dict[int | None, LeafState] = {}
        self.by_grad_address: dict[int | None, LeafState] = {}

    def alive(self) -> Iterator[tuple[LeafState, Tensor]]:
        for state in list(self.states):
            if (tensor := revive(state.tag)) is not None:
                yield state, tensor

    def adopt(self, tag: Tag, tensor: Tensor, is_parameter: bool = False) -> None:
        with self.lock:
            if tag.leaf is None:
                self._enrol(tag, tensor, is_parameter or isinstance(tensor, Parameter))
        if tag.leaf is None:
            tag.reachable_leaves = UNKNOWN_LEAVES if tensor.requires_grad else 0
            return
        evidence = tag.leaf.evidence
        evidence.trainable = tensor.requires_grad
        tag.reachable_leaves = evidence.bit if evidence.trainable else 0
        cuts = tag.taint and tag.taint.cuts
        evidence.follows_cut = bool(cuts or (tag.taint and tag.taint.guessed_cuts))
        kept = {cut: bits for cut, bits in (cuts or {}).items() if cut.kind != "frozen"}
        frozen = (
            None if evidence.trainable else {Cut("frozen", "", tag.leaf.frozen_at): evidence.bit}
        )
        if kept or frozen or cuts:
            tag.set_taint(cuts=merged(kept or None, frozen))

    def _enrol(self, tag: Tag, tensor: Tensor, is_parameter: bool) -> None:
        """Leaves that are made anew in every iteration are followed only for the first few."""
        made_at = tag.site.location
        self._inputs_by_line[made_at] += not is_parameter
        too_many = not is_parameter and self._inputs_by_line[made_at] > _MAX_INPUTS_PER_LINE
        if too_many or len(self.states) >= MAX_LEAVES or self._context.tags.is_closed:
            return
        evidence = Leaf(2 << len(self.states), is_parameter, made_at)
        evidence.made_in_forward = tag.site.module is not None
        state = tag.leaf = LeafState(evidence, tag, self._context.thread)
        tag.iteration = TIMELESS
        if not is_parameter:
            state.frozen_at = made_at
        self.states.append(state)
        self._history.leaves.append(evidence)
        self.by_address[address(tensor)] = state

    def locate_gradient(self, state: LeafState, gradient: Tensor) -> None:
        """So that a write to it is recognised."""
        by_address, key = self.by_grad_address, address(gradient)
        if key != state.grad_address and by_address.get(state.grad_address) is state:
            by_address.pop(state.grad_address, None)
        state.grad_address, by_address[key] = key, state

    def at(self, key: int | None, of_gradient: bool) -> LeafState | None:
        """The leaf that has this storage now, or whose gradient has."""
        state = (self.by_grad_address if of_gradient else self.by_address).get(key)
        tensor = revive(state.tag) if state and key is not None else None
        if tensor is not None and of_gradient:
            tensor = tensor.grad if tensor.is_leaf else None
        return state if tensor is not None and address(tensor) == key else None

    def close(self) -> None:
        """Other threads may be using a state, so its cycle with its tag is broken on this side."""
        with self.lock:
            for state in self.states:
                state.tag = _NO_TENSOR
            self.states = []
        self.by_address.clear()
        self.by_grad_address.clear()
