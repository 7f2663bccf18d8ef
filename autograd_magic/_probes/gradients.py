"""Follows each leaf's gradient: who adds to it, reads it, clears it and applies it."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor

from .._analysis.paths import children_of, descendants
from .._model import Location
from .._model.evidence.history import NonLeaf, PassFacts, StaleUpdate
from .._model.evidence.topics import Topic
from .._torch.callers import ENROLMENT
from .._torch.device_sizes import NormSizes
from .._torch.op_kinds import CLEARING, Op
from .._torch.tensor_identity import address, revive, version
from .bystanders import Bystanders
from .inspector import OpInspector, Written
from .leaves import MAX_LEAVES
from .probe import Context, OpenPass, Probe
from .steps import Step, Steps
from .tags import LeafState, PerLeaf, Tag
from .threads import ThreadState


@dataclass
class Gradient:
    """What has happened to the present gradient of one leaf."""

    was_read: bool = False
    is_fresh: bool = False
    """It has something that no update has used."""
    used_by_step: tuple[int | None, int | None] | None = None
    """Its storage and version, if an update has used it."""
    used_by_optimizer: bool = False
    used_in: int | None = None
    """How many iterations had ended at the latest update."""
    accumulated_at: Location | None = None
    added_at: Location | None = None
    """The pass that added to it after an update had used it."""
    inherited: bool = False
    """From before the recording."""
    was_absent: bool = False
    """As some pass began. What it has now may be from that pass, which may still be running."""
    zeroed_at: Location | None = None
    last_update: tuple[ThreadState, Location | None] | None = None


class GradientListener:
    """Is told on the thread that acts, before `Gradients.of` shows the change."""

    def accumulated(self, state: LeafState, location: Location | None) -> None: ...

    def read(self, state: LeafState, frame: FrameType) -> None: ...

    def cleared(self, state: LeafState, location: Location | None) -> None: ...

    def written(self, state: LeafState, write: Written) -> None:
        """In place, other than to clear it."""

    def updated(self, state: LeafState, location: Location | None, has_gradient: bool) -> None: ...

    def forgotten(self, state: LeafState) -> None:
        """It was cleared, or a pass that did not complete left it in doubt."""


def _identity(gradient: Tensor | None) -> tuple[int | None, int | None] | None:
    return None if gradient is None else (address(gradient), version(gradient))


class Gradients(Probe):
    provides = Topic.LEAVES
    needs = (Topic.STEPS, Topic.OTHER_THREADS, Topic.RETURNED_NONE)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        ops, steps = context.probe(OpInspector), context.probe(Steps)
        self._leaves, self._lineage = ops.leaves, ops.lineage
        self.of = PerLeaf(Gradient)
        self.listeners: list[GradientListener] = []
        self.updates = 0
        self._updated_at: Location | None = None
        ops.on(["get grad"], self._read)
        ops.on(["set grad", "delete grad"], self._assigned)
        ops.on(["get is_leaf"], self._leaf_checked)
        ops.on(["set data"], self._data_replaced)
        ops.on_write.append(self._written)
        steps.on_begin.append(self._step_begins)
        steps.on_progress.append(self._step_progressed)

    def pass_begins(self, opened: OpenPass) -> None:
        live, uncleared = opened.described.live, []
        for index, state in opened.leaves.items() if live.call.accumulates else ():
            known, gradient = self.of[state], live.graph.leaves[index].grad
            if gradient is None:
                known.inherited, known.was_absent = False, True
            elif not (state.evidence.got_gradient or known.was_read or known.was_absent):
                known.inherited = True
            if known.used_by_step is None:
                continue
            if gradient is None or known.used_by_step != _identity(gradient):
                known.used_by_step = known.added_at = None
            else:
                uncleared.append((known, gradient))
        if uncleared and self._context.provides(Topic.NORMS):
            self._look_for_zeros(uncleared)

    def _look_for_zeros(self, uncleared: list[tuple[Gradient, Tensor]]) -> None:
        """A fused optimizer may clear a gradient in a way that leaves no other sign."""
        sizes = NormSizes(self._context.readings.bring)
        found = [(known, sizes.add(gradient, is_lasting=True)) for known, gradient in uncleared]
        sizes.flush()

        def arrived(_: object) -> None:
            for known, size in found:
                if size.number == 0:
                    known.used_by_step = known.added_at = None

        self._context.read_later((), arrived)

    def describe(self, opened: OpenPass, facts: PassFacts) -> None:
        facts.updated_at = self._updated_at

    def pass_ended(self, opened: OpenPass) -> None:
        run, facts, graph = opened.run, opened.facts, opened.described.live.graph
        if run.status != "completed":
            for state in opened.leaves.values():
                self._forget(state)
            return
        fed = (
            descendants(children_of(run, facts.returned_none), run.roots)
            if facts.returned_none
            else None
        )
        for index, state in opened.leaves.items():
            if fed is not None and index not in fed:
                continue
            if run.kind == "grad":
                state.evidence.got_gradient |= index in opened.fed
            elif run.columns.ran[index] is not False:
                self._accumulated(state, graph.leaves[index], run.location)
                facts.reached.append(state.evidence)
            else:
                state.evidence.pruned = True

    def _accumulated(self, state: LeafState, tensor: Tensor, location: Location | None) -> None:
        for listener in self.listeners:
            listener.accumulated(state, location)
        known = self.of[state]
        state.evidence.got_gradient = known.is_fresh = True
        known.was_read, known.zeroed_at, known.accumulated_at = False, None, location
        if known.used_by_step is not None:
            known.used_by_step, known.added_at = _identity(tensor.grad), location

    def _forget(self, state: LeafState) -> None:
        for listener in self.listeners:
            listener.forgotten(state)
        known = self.of[state]
        known.used_by_step = known.added_at = known.accumulated_at = None
        known.is_fresh = known.inherited = False

    def _cleared(self, state: LeafState, location: Location | None) -> None:
        for listener in self.listeners:
            listener.cleared(state, location)
        if (known := self.of[state]).is_fresh:
            known.zeroed_at = location
        self._forget(state)

    def _read(self, op: Op, args: Sequence[Any], gradient: Any, frame: FrameType) -> None:
        context, tensor = self._context, args[0]
        tag = self._lineage.tag_of(tensor)
        if (state := tag.leaf) is None:
            can_have_one = tensor.is_leaf and tag.reachable_leaves
            if gradient is None and context.is_users(frame) and not can_have_one:
                self._missed_on_non_leaf(tag, tensor, frame, by_optimizer=False)
            return
        if gradient is not None:
            self._leaves.locate_gradient(state, gradient)
        self.of[state].was_read = True
        if frame.f_code.co_name == "zero_grad":
            return
        if context.is_users(frame) and context.iteration:
            state.evidence.grad_read_at = context.line(frame)
            if gradient is None:
                state.evidence.missed_at = state.evidence.grad_read_at
        for listener in self.listeners:
            listener.read(state, frame)

    def _assigned(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        if (state := self._lineage.tag_of(args[0]).leaf) is not None:
            known = self.of[state]
            self._cleared(state, self._context.line(frame) if known.is_fresh else None)
            if len(args) > 1 and args[1] is not None:
                known.zeroed_at, known.is_fresh = None, True

    def _leaf_checked(self, op: Op, args: Sequence[Any], is_leaf: Any, frame: FrameType) -> None:
        if frame.f_code is ENROLMENT:
            tag = self._lineage.tag_of(args[0])
            if tag.leaf is None and is_leaf:
                self._leaves.adopt(tag, args[0])
            if tag.leaf is not None:
                tag.leaf.evidence.enrolled_at = self._context.line(frame)
                tag.leaf.evidence.first_bit_after_enrolment = 2 << len(self._leaves.states)
            elif not is_leaf:
                self._missed_on_non_leaf(tag, args[0], frame, by_optimizer=True)

    def _missed_on_non_leaf(
        self, tag: Tag, tensor: Tensor, frame: FrameType, by_optimizer: bool
    ) -> None:
        context, made_at = self._context, tag.site.location
        if tensor.retains_grad or made_at in context.history.non_leaves:
            return
        names = context.names(frame)
        name, _ = names.of_leaf(tensor)
        names.close()
        context.history.non_leaves[made_at] = NonLeaf(
            name, tag.op, made_at, context.line(frame), by_optimizer, tensor.requires_grad
        )

    def _written(self, write: Written) -> None:
        if write.leaf is not None:
            self._changed_by_hand(write.leaf, write.site.location)
        elif (state := write.gradient_of) is None:
            return
        elif write.op.key in CLEARING:
            self._cleared(state, write.site.location)
        else:
            for listener in self.listeners:
                listener.written(state, write)
            known = self.of[state]
            known.zeroed_at = None
            if known.added_at is None:
                known.used_by_step = None  # Scaled or overwritten, so the user has it in hand.

    def _data_replaced(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        if (state := self._lineage.tag_of(args[0]).leaf) is not None:
            self._changed_by_hand(state, self._context.line(frame))

    def _changed_by_hand(self, state: LeafState, location: Location | None) -> None:
        tensor, known = revive(state.tag), self.of[state]
        if tensor is not None and known.was_read and known.is_fresh:
            self._updated(state, tensor, location, by_optimizer=False)
        elif self._context.iteration and not state.evidence.got_gradient:
            state.evidence.set_by_hand = True

    def _step_begins(self, step: Step, frame: FrameType) -> None:
        for state, tensor, _ in () if step.has_closure else step.members():
            self._updated(state, tensor, step.location, by_optimizer=True)

    def _step_progressed(self, step: Step, is_over: bool) -> None:
        for state, tensor, changed in step.members():
            if step.has_closure and (changed or is_over):
                self._updated(state, tensor, step.location, by_optimizer=True)
            # Some optimizers write to the gradient as they work.
            if is_over and (known := self.of[state]).used_by_step is not None:
                known.used_by_step = _identity(tensor.grad)

    def _updated(
        self, state: LeafState, tensor: Tensor, location: Location | None, by_optimizer: bool
    ) -> None:
        leaf, known, gradient = state.evidence, self.of[state], tensor.grad
        for listener in self.listeners:
            listener.updated(state, location, gradient is not None)
        if gradient is None:
            leaf.zeroed_at = known.zeroed_at or leaf.zeroed_at
            return
        self._leaves.locate_gradient(state, gradient)
        if known.zeroed_at and by_optimizer:
            leaf.zeroed_at = known.zeroed_at
        else:
            leaf.updates += 1
        leaf.got_gradient = True
        if known.added_at is not None:
            update = StaleUpdate(
                leaf, known.added_at, location, by_optimizer, known.used_by_optimizer
            )
            found = self._context.history.stale.setdefault(update[1:], [])
            if len(found) < MAX_LEAVES:
                found.append(update)
        known.used_by_step = _identity(gradient) if known.is_fresh or known.used_by_step else None
        known.added_at, known.is_fresh, known.used_by_optimizer = None, False, by_optimizer
        known.last_update, known.used_in = (self._context.thread, location), self._context.iteration
        self.updates += 1
        self._updated_at = location

    def last_look(self, frame: FrameType) -> None:
        others = self._context.probe(Bystanders)
        for state, tensor in self._leaves.alive():
            known = self.of[state]
            if known.inherited and known.last_update and known.used_by_step:
                thread, location = known.last_update
                # A thread that is still running may be about to clear them.
                if tensor.grad is not None and not others.is_cut_off(thread):
                    update = StaleUpdate(state.evidence, known.accumulated_at, location, True)
                    self._context.history.inherited.append(update)
