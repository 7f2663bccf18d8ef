"""Follows each leaf's gradient: who adds to it, who uses it and who clears it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import perf_counter_ns

from torch import Tensor
from torch.nn import Parameter

from .._model import Location
from .._model.evidence.history import UNKNOWN_LEAVES, Access, Cut, Leaf, Race, StaleUpdate
from .._runtime.sites import NOWHERE
from .._torch.facts_tensors import address, revive, version
from .._torch.tensors import norms
from .context import Context, ThreadState
from .tags import TIMELESS, Tag, merged

MAX_LEAVES = 8192
_MAX_INPUTS_PER_LINE = 64
_MAX_RACES = 256
_MAX_THREADS = 256
_NO_TENSOR = Tag(set())  # type: ignore[arg-type]  # Its referent is gone at once.
_NO_TENSOR.site = NOWHERE


@dataclass
class _Share:
    """One thread's part in the present gradient."""

    access: Access
    time_ns: int
    read: bool = False


class LeafState:
    def __init__(self, facts: Leaf, tag: Tag, thread: ThreadState) -> None:
        self.facts = facts
        self.tag = tag
        self.met = thread, thread.passes
        """The thread on which we first saw it, and how far that had got."""
        self.used_by_module = False
        self.uses = 0
        """By forward ops, since the last pass that reached it."""
        self.made_by_user = False
        self.frozen_at: Location | None = None
        self.used_ns: dict[ThreadState, int] = {}
        self.shares: dict[ThreadState, _Share] = {}
        self.lost_shares: dict[ThreadState, tuple[Access, Access]] = {}
        self.last_update: tuple[ThreadState, int, Location | None] | None = None
        self.race: Race | None = None
        self.grad_address: int | None = None
        self.grad_was_read = False
        self.is_fresh = False
        """Its gradient has something that no update has used."""
        self.spent: tuple[int | None, int | None] | None = None
        """The storage and version of its gradient, if an update has used that."""
        self.spent_by_optimizer = False
        self.added_at: Location | None = None
        self.inherited = False
        self.wiped_at: Location | None = None


def _identity(gradient: Tensor | None) -> tuple[int | None, int | None] | None:
    return None if gradient is None else (address(gradient), version(gradient))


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
            tag.live = UNKNOWN_LEAVES if tensor.requires_grad else 0
            return
        facts = tag.leaf.facts
        facts.trainable = tensor.requires_grad
        tag.live = facts.bit if facts.trainable else 0
        cuts = tag.marks and tag.marks.cuts
        facts.follows_cut = bool(cuts or (tag.marks and tag.marks.guessed_cuts))
        kept = {cut: bits for cut, bits in (cuts or {}).items() if cut.kind != "frozen"}
        frozen = None if facts.trainable else {Cut("frozen", "", tag.leaf.frozen_at): facts.bit}
        if kept or frozen or cuts:
            tag.mark(cuts=merged(kept or None, frozen))

    def _enrol(self, tag: Tag, tensor: Tensor, is_parameter: bool) -> None:
        """Leaves that are made anew in every step are followed only for the first few."""
        made_at = tag.site.location
        self._inputs_by_line[made_at] += not is_parameter
        too_many = not is_parameter and self._inputs_by_line[made_at] > _MAX_INPUTS_PER_LINE
        if too_many or len(self.states) >= MAX_LEAVES or self._context.tags.is_closed:
            return
        facts = Leaf(2 << len(self.states), is_parameter, made_at)
        state = tag.leaf = LeafState(facts, tag, self._context.thread)
        tag.step = TIMELESS
        if not is_parameter:
            state.frozen_at = made_at
        self.states.append(state)
        self._history.leaves.append(facts)
        self.by_address[address(tensor)] = state

    def locate_gradient(self, state: LeafState, gradient: Tensor) -> None:
        """So that a write to it is recognised."""
        by_address, key = self.by_grad_address, address(gradient)
        if key != state.grad_address and by_address.get(state.grad_address) is state:
            by_address.pop(state.grad_address, None)
        state.grad_address, by_address[key] = key, state

    def pass_begins(self, state: LeafState, tensor: Tensor) -> None:
        gradient = tensor.grad
        if len(state.used_ns) > _MAX_THREADS:
            state.used_ns.clear()
            state.shares.clear()
        if gradient is None:
            state.shares.clear()
            state.inherited = False
        elif not (state.facts.got_gradient or state.grad_was_read):
            state.inherited = True
        if state.spent is not None and (
            state.spent != _identity(gradient) or self._is_zero(gradient)
        ):
            state.spent = state.added_at = None

    def _is_zero(self, gradient: Tensor | None) -> bool:
        if self._context.light or gradient is None or not gradient.is_cpu:
            return False
        return norms([gradient]) == [0]

    def accumulated(self, state: LeafState, tensor: Tensor, access: Access) -> None:
        thread, now = self._context.thread, perf_counter_ns()
        state.facts.got_gradient = state.is_fresh = True
        state.grad_was_read, state.wiped_at = False, None
        if state.spent is not None:
            state.spent, state.added_at = _identity(tensor.grad), access.location
        used_ns = state.used_ns.get(thread, now)
        for other, share in state.shares.copy().items():
            overlapped = share.time_ns > used_ns
            side_by_side = share.time_ns > thread.began_ns and not thread.is_main
            if other is not thread and (overlapped or side_by_side):
                self._raced(Race(state.facts, share.access, access, overlapped), state)
        if state.last_update and state.last_update[0] is not thread:
            updater, time_ns, location = state.last_update
            if time_ns > used_ns:
                update = Access("updates", updater.name, location)
                self._raced(Race(state.facts, access, update, used_by_contributor=update), state)
        state.shares[thread] = _Share(access, now)
        state.lost_shares.pop(thread, None)

    def forget_gradient(self, state: LeafState) -> None:
        state.spent = state.added_at = state.race = None
        state.is_fresh = state.inherited = False
        state.shares.clear()

    def cleared(self, state: LeafState, location: Location | None) -> None:
        thread = self._context.thread
        if state.is_fresh:
            state.wiped_at = location
        for other, share in state.shares.copy().items():
            if other is not thread and state.is_fresh and not share.read:
                state.lost_shares[other] = share.access, Access("clears", thread.name, location)
        self.forget_gradient(state)

    def consumed(self, state: LeafState, access: Access) -> None:
        """The gradient was read, or used in an update."""
        thread = self._context.thread
        if lost := state.lost_shares.pop(thread, None):
            self._raced(Race(state.facts, *lost, used_by_contributor=access), state)
        if share := state.shares.get(thread):
            share.read = True
        if (race := state.race) is not None:
            if share:
                race.used_by_contributor = race.used_by_contributor or access
            elif access.verb == "updates":
                race.updated_by_other = True

    def updated(
        self, state: LeafState, tensor: Tensor, location: Location | None, by_optimizer: bool
    ) -> None:
        context, gradient = self._context, tensor.grad
        self.consumed(state, Access("updates", context.thread.name, location))
        if gradient is None:
            state.facts.wiped_at = state.wiped_at or state.facts.wiped_at
            return
        self.locate_gradient(state, gradient)
        if state.wiped_at and by_optimizer:
            state.facts.wiped_at = state.wiped_at
        else:
            state.facts.updates += 1
        state.facts.got_gradient = True
        # A nudge by hand between two passes, ahead of the real step, is adversarial training.
        if state.added_at is not None and state.spent_by_optimizer == by_optimizer:
            found = self._history.stale.setdefault((state.added_at, location), [])
            if len(found) < MAX_LEAVES:
                found.append(StaleUpdate(state.facts, state.added_at, location, by_optimizer))
        state.spent = _identity(gradient) if state.is_fresh or state.spent else None
        state.added_at, state.is_fresh, state.spent_by_optimizer = None, False, by_optimizer
        state.last_update = context.thread, perf_counter_ns(), location
        context.updates += 1
        context.updated_at = location

    def update_ended(self, state: LeafState, tensor: Tensor) -> None:
        """Some optimizers write to the gradient as they work."""
        if state.spent is not None:
            state.spent = _identity(tensor.grad)

    def note_inherited_gradients(self, is_cut_off: Callable[[ThreadState], bool]) -> None:
        for state, tensor in self.alive():
            if state.inherited and state.last_update and state.spent and tensor.grad is not None:
                if is_cut_off(state.last_update[0]):
                    continue  # It may be about to clear them.
                added_at = next((x.access.location for x in list(state.shares.values())), None)
                update = StaleUpdate(state.facts, added_at, state.last_update[2], True)
                self._history.inherited.append(update)

    def close(self) -> None:
        """Other threads may be using a state, so its cycle with its tag is broken on this side."""
        with self.lock:
            for state in self.states:
                state.tag = _NO_TENSOR
            self.states = []
        self.by_address.clear()
        self.by_grad_address.clear()

    def _raced(self, race: Race, state: LeafState) -> None:
        state.race = race
        if len(self._history.races) < _MAX_RACES:
            self._history.races.append(race)
