"""Sees the user's code read, clear and apply gradients, with an optimizer or by hand."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from .._model import Location
from .._model.evidence.failures import Write
from .._model.evidence.history import Access, NonLeaf
from .._torch.facts_ops import Op
from .._torch.facts_tensors import ENROLMENT, address, base_of, revive, version
from .context import Context
from .flow import Flow
from .leaves import LeafState, Leaves
from .tags import Tag
from .writes import Writes

CLEARING = ("zero_", "fill_", "_foreach_zero_")
_LABEL_DEPTH = 6


@dataclass
class _Step:
    name: str
    location: Location | None
    has_closure: bool
    versions: list[tuple[Tag, int | None]]


class _Steps(threading.local):
    def __init__(self) -> None:
        self.open: list[_Step | None] = []


def _stepping(start: FrameType) -> tuple[Optimizer, bool] | None:
    """The optimizer that opened a step's label, and whether it was given a closure."""
    frame: FrameType | None = start
    for _ in range(_LABEL_DEPTH):
        if frame is None:
            break
        if frame.f_code.co_name == "wrapper":
            variables = frame.f_locals
            if isinstance(optimizer := variables.get("self"), Optimizer):
                given = (*variables["args"], *variables["kwargs"].values())
                return optimizer, any(map(callable, given))
        frame = frame.f_back
    return None


class Gradients:
    def __init__(self, context: Context, leaves: Leaves, flow: Flow, writes: Writes) -> None:
        self._context, self._leaves, self._flow, self._writes = context, leaves, flow, writes
        self._steps = _Steps()

    def read(self, tensor: Tensor, gradient: Tensor | None, frame: FrameType) -> None:
        context, tag = self._context, self._flow.tag_of(tensor)
        state = tag.leaf
        if state is None:
            if gradient is None and context.is_users(frame) and not (tensor.is_leaf and tag.live):
                self._missed_on_non_leaf(tag, tensor, frame, by_optimizer=False)
            return
        if gradient is not None:
            self._leaves.locate_gradient(state, gradient)
        state.grad_was_read = True
        if frame.f_code.co_name == "zero_grad":
            return
        if context.is_users(frame) and context.step:
            state.facts.grad_read_at = context.line(frame)
            if gradient is None:
                state.facts.missed_at = state.facts.grad_read_at
        if state.race or state.lost_shares:
            self._leaves.consumed(state, Access("reads", context.thread.name, context.line(frame)))
        elif share := state.shares.get(context.thread):
            share.read = True

    def assigned(self, tensor: Tensor, gradient: object, frame: FrameType) -> None:
        state = self._flow.tag_of(tensor).leaf
        if state is not None:
            self._leaves.cleared(state, self._context.line(frame) if state.is_fresh else None)
            if gradient is not None:
                state.wiped_at, state.is_fresh = None, True

    def leaf_checked(self, tensor: Tensor, is_leaf: bool, frame: FrameType) -> None:
        if frame.f_code is ENROLMENT:
            tag = self._flow.tag_of(tensor)
            if tag.leaf is None and is_leaf:
                self._leaves.adopt(tag, tensor)
            if tag.leaf is not None:
                tag.leaf.facts.enrolled_at = self._context.line(frame)
                tag.leaf.facts.first_bit_after_enrolment = 2 << len(self._leaves.states)
            elif not is_leaf:
                self._missed_on_non_leaf(tag, tensor, frame, by_optimizer=True)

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

    def written(self, op: Op, target: Tensor, kwargs: dict[str, Any], frame: FrameType) -> None:
        context, leaves, key = self._context, self._leaves, address(target)
        location, module, _ = context.site(frame)
        if (state := leaves.by_grad_address.get(key)) and self._holds(state, key, of_grad=True):
            if op.key in CLEARING:
                leaves.cleared(state, location)
                return
            state.wiped_at = None
            if state.added_at is None:
                state.spent = None  # Scaled or overwritten, so the user has it in hand.
            return
        state = leaves.by_address.get(key)
        to_leaf = state is not None and self._holds(state, key, of_grad=False)
        if state is not None and to_leaf:
            self.changed_by_hand(state, location)
        # A write through `.data` has a version counter of its own, and breaks nothing.
        base = base_of(target)
        if self._flow.tag_of(target if base is None else base).op != "data":
            write = Write(
                op.name,
                location,
                context.thread.name,
                through_view=base is not None,
                to_leaf=to_leaf,
                by_flag=bool(kwargs.get("inplace")),
                module=module.class_path if module else None,
            )
            self._writes.note(target, write)
            if module is not None:
                self._writes.modules[write.module] = module

    def changed_by_hand(self, state: LeafState, location: Location | None) -> None:
        tensor = revive(state.tag)
        if tensor is not None and state.grad_was_read and state.is_fresh:
            self._leaves.updated(state, tensor, location, by_optimizer=False)
        elif self._context.step and not state.facts.got_gradient:
            state.facts.set_by_hand = True

    @staticmethod
    def _holds(state: LeafState, key: int | None, of_grad: bool) -> bool:
        tensor = revive(state.tag)
        if tensor is not None and of_grad:
            tensor = tensor.grad if tensor.is_leaf else None
        return key is not None and tensor is not None and address(tensor) == key

    def step_begins(self, frame: FrameType) -> bool:
        """Returns whether code other than the optimizer's will run in the step."""
        found = _stepping(frame)
        self._steps.open.append(None)
        if found is None:
            return True
        optimizer, has_closure = found
        tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
        versions = [(self._flow.tag_of(tensor), version(tensor)) for tensor in tensors]
        name = f"{type(optimizer).__name__}.step"
        step = self._steps.open[-1] = _Step(name, self._context.line(frame), has_closure, versions)
        for state, tensor, _ in self._members(step):
            state.facts.steps += state.facts.trainable or not state.facts.is_parameter
            state.facts.stepped_at = step.location
            if not has_closure:
                self._leaves.updated(state, tensor, step.location, by_optimizer=True)
        return has_closure

    def pass_begins(self) -> None:
        """An optimizer such as LBFGS updates between the calls of its closure."""
        if self._steps.open and (step := self._steps.open[-1]):
            self._note_writes(step, is_over=False)

    def step_ends(self) -> None:
        if self._steps.open and (step := self._steps.open.pop()):
            self._note_writes(step, is_over=True)

    def _note_writes(self, step: _Step, is_over: bool) -> None:
        thread = self._context.thread.name
        write = Write(step.name, step.location, thread, to_leaf=True)
        for state, tensor, changed in self._members(step):
            if changed:
                self._writes.note(tensor, write)
            if step.has_closure and (changed or is_over):
                self._leaves.updated(state, tensor, step.location, by_optimizer=True)
            if is_over:
                self._leaves.update_ended(state, tensor)
        if not is_over:
            alive = ((tag, revive(tag)) for tag, _ in step.versions)
            step.versions = [(tag, version(x)) for tag, x in alive if x is not None]

    @staticmethod
    def _members(step: _Step) -> Iterator[tuple[LeafState, Tensor, bool]]:
        for tag, before in step.versions:
            if tag.leaf is not None and (tensor := revive(tag)) is not None:
                yield tag.leaf, tensor, version(tensor) != before
