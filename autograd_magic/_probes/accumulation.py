"""Gathers the passes between two updates, with the size and the weight of each one's batch."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from .._model import Location
from .._model.evidence.accumulation import Accumulations, MicroBatch, Window
from .._model.evidence.losses import Batch, Loss
from .._model.evidence.topics import Topic
from .._torch.op_kinds import CLEARING, Op
from .gradients import Gradients
from .inspector import OpInspector, Written
from .losses import LossInputs
from .probe import Context, OpenPass, Probe
from .steps import Step, Steps

_MOST_WINDOWS = 16
_MOST_PARTS = 256


@dataclass
class _Open:
    updates: int
    """How many there had been when it began."""
    passes: Counter[Location | None] = field(default_factory=Counter)
    parts: dict[Loss, list[MicroBatch]] = field(default_factory=dict)
    callers: set[int] = field(default_factory=set)
    """The passes of several threads are no one loop's micro-batches."""
    optimizer: str | None = None
    was_rescaled: bool = False


def _micro_batch(loss: Loss, batch: Batch) -> MicroBatch | None:
    if not batch.items or not batch.weight:
        return None
    items = min(batch.items, batch.weighted or batch.items)
    if loss.form.reduction == "sum":
        return MicroBatch(items, abs(batch.weight) * items)
    return MicroBatch(items, abs(batch.weight) * items / (batch.weighted or items))


class Accumulation(Probe):
    provides = Topic.ACCUMULATION
    needs = (Topic.LOSSES, Topic.LEAVES)
    reads_values = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        ops = context.probe(OpInspector)
        ops.on_write.append(self._written)
        ops.on(["set grad"], self._assigned)
        context.probe(LossInputs).on_batch.append(self._measured)
        context.probe(Steps).on_begin.append(self._step_begins)
        self._gradients = context.probe(Gradients)
        self._open = _Open(0)

    def pass_begins(self, opened: OpenPass) -> None:
        if opened.ends_iteration:
            self._close_if_updated()

    def pass_ended(self, opened: OpenPass) -> None:
        if opened.ends_iteration:
            window = self._open
            window.callers.add(opened.run.thread.native_id)
            window.passes[opened.run.location] += 1

    def last_look(self, frame: FrameType) -> None:
        self._close_if_updated()

    def _measured(self, loss: Loss, batch: Batch, opened: OpenPass) -> None:
        part = _micro_batch(loss, batch) if opened.ends_iteration else None
        if part and len(parts := self._open.parts.setdefault(loss, [])) < _MOST_PARTS:
            parts.append(part)

    def _step_begins(self, step: Step, frame: FrameType) -> None:
        self._open.optimizer = self._open.optimizer or step.name.removesuffix(".step")

    def _written(self, write: Written) -> None:
        if write.gradient_of is not None:
            self._gradient_changed(is_cleared=write.op.key in CLEARING)

    def _assigned(self, op: Op, args: Sequence[Any], result: Any, frame: FrameType) -> None:
        self._gradient_changed(is_cleared=args[1] is None)

    def _gradient_changed(self, is_cleared: bool) -> None:
        window = self._open
        if window.parts and window.updates == self._gradients.updates:
            if is_cleared:
                self._open = _Open(window.updates)
            else:
                window.was_rescaled = True

    def _close_if_updated(self) -> None:
        window = self._open
        if window.updates == self._gradients.updates:
            return
        self._open = _Open(self._gradients.updates)
        for loss, parts in window.parts.items() if len(window.callers) == 1 else ():
            if len(parts) == window.passes[loss.backward_at] > 1 and not loss.is_repeated:
                kept = self._context.history.of(Accumulations).windows.setdefault(loss, [])
                if len(kept) < _MOST_WINDOWS:
                    kept.append(Window(tuple(parts), window.optimizer, window.was_rescaled))
