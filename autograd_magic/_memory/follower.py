"""Follows storages through ops, passes and updates, and tells what each is for."""

import threading
from collections.abc import Iterable
from functools import partial
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim import Optimizer

from .._model import TensorSpec
from .._model.memory import Category, Stage
from .._runtime.session import Session
from .._runtime.sites import NOWHERE, SeenModule, Site
from .._torch import allocations
from .._torch.creation import next_sequence_number
from .._torch.faults import Report, report_errors, report_fault
from .._torch.optimizer_state import trained_by
from .._torch.optimizer_steps import watch_steps
from .._torch.saved import saved_since
from .._torch.tensors import unwatched
from .._torch.undo_stack import UndoStack
from . import holders
from .ledger import BEFORE, NEVER, Ledger, Life
from .storages import Storages, tensors_in

_LIVES_IN_A_WINDOW = 20_000
_WORTH_A_LOOK = 1.04
"""Variables are read each time that the highest level has risen by this factor."""
_COMPILED = (
    "Memory inside compiled code was not seen: only its results, and what it saved for backward."
)


class OnThread(threading.local):
    stage: Stage = "forward"
    site = NOWHERE
    """Of the node that is running, or of the optimizer's step."""
    node: tuple[int, int] | None = None
    is_between_nodes = False
    walked_until = 0
    summed: tuple[Life, list[Life]] | None = None

    def __init__(self) -> None:
        self.operands: list[Life] = []
        self.recomputed: list[Life] = []
        self.compiled_calls: list[bool] = []


class Follower:
    def __init__(self, session: Session, origin_ns: int, report: Report) -> None:
        self.session, self.report, self._origin_ns = session, report, origin_ns
        self.storages, self.thread = Storages(self._at_highest), OnThread()
        self.module_names: dict[SeenModule, str] = {}
        self.optimizer_settings: dict[str, Any] = {}
        self.failed_at: int | None = None
        self._unseen_maker: tuple[int, Site] | None = None
        """Of a storage that no op that we saw has made. At first, it is from before."""
        self._old_gradients: dict[Life, list[Life]] = {}
        """They may be cleared before their weights are known to be in use."""
        self._looked_at, self._is_look_due = 0, False
        self._exits = UndoStack()

    def now(self) -> int:
        return perf_counter_ns() - self._origin_ns

    def start(self, frame: FrameType) -> None:
        with unwatched():
            for name, value in holders.variables(self.session.sources, frame):
                for path, tensor in holders.tensors_of(name, value):
                    for life in self.meet(tensor):
                        life.name = life.name or path
                        if tensor.is_leaf and tensor.grad is not None:
                            self._old_gradients[life] = self.meet(tensor.grad)
        self.thread.walked_until = next_sequence_number()
        exits, observation = self._exits, self.session.observation
        watch_steps(exits, self._step_begins, self._step_ends)
        exits.on_undo(self._leave_observation)
        observation.memory_followers += (self,)
        exits.on_undo(partial(allocations.remove_listener, self))
        allocations.add_listener(self)
        exits.on_undo(partial(allocations.follow_this_thread, allocations.is_followed()))
        allocations.follow_this_thread(True)

    def _leave_observation(self) -> None:
        shared = self.session.observation
        shared.memory_followers = tuple(x for x in shared.memory_followers if x is not self)

    def stop(self, frame: FrameType) -> None:
        self._exits.undo()
        self.storages.note_frees(self.now())
        with unwatched():
            self.look_at_variables(frame)
            for model in self.session.observation.sites.outermost_modules():
                self.mark_weights(model.parameters())

    def meet(self, tensor: Tensor) -> list[Life]:
        return self.storages.lives(tensor, self._of_unseen_op, self.now())

    def _of_unseen_op(self, life: Life) -> None:
        life.born, life.site = self._unseen_maker or (BEFORE, NOWHERE)
        if life.born == NEVER:  # As a batch from a loader's worker.
            life.born = self.now()
        life.stage = None if life.born == BEFORE else self.thread.stage

    def mark(self, tensors: Iterable[Tensor], category: Category) -> None:
        for tensor in tensors:
            for life in self.meet(tensor):
                life.category = category

    def mark_weights(self, leaves: Iterable[Tensor]) -> None:
        for leaf in (x for x in leaves if not torch.nn.parameter.is_lazy(x)):
            for life in self.meet(leaf):
                life.category = "parameters"
                for old in self._old_gradients.pop(life, ()):
                    old.category = "gradients"
            if leaf.is_leaf and leaf.grad is not None:
                self.mark([leaf.grad], "gradients")

    def look_at_variables(self, frame: FrameType) -> None:
        for name, value in holders.variables(self.session.sources, frame):
            if isinstance(value, Tensor) and not torch.nn.parameter.is_lazy(value):
                for life in self.meet(value):
                    life.name = life.name or name
            elif isinstance(value, Optimizer):
                lives = (x for weight in trained_by(value) for x in self.meet(weight))
                if any(life.category == "parameters" for life in lives):
                    self.mark(holders.state_of(value), "optimizer")

    def op_begins(self, operands: tuple[Any, ...], is_fresh: bool) -> None:
        try:
            thread, now = self.thread, self.now()
            self.note_frees(now)
            if thread.recomputed and not torch.is_grad_enabled():
                self.recomputation_ended()
            thread.operands = []
            for tensor in () if is_fresh else tensors_in(operands):
                for life in self.storages.lives(tensor, self._of_unseen_op, now):
                    thread.operands.append(life)
                    life.last_use = now
                    if thread.stage == "forward":
                        life.last_forward_use = now
                    elif life.first_backward_use == NEVER:
                        life.first_backward_use = now
                    if life.category != "parameters" and isinstance(tensor, Parameter):
                        self.mark_weights([tensor])
        except Exception as error:
            report_fault(self.report, "the memory of an op", error)

    def note_frees(self, now: int) -> None:
        self.storages.note_frees(now)
        if (summed := self.thread.summed) is not None:
            # Unobserved, the engine adds into a gradient that nobody else holds.
            (total, terms), self.thread.summed = summed, None
            if spent := next(
                (x for x in terms if x.died == now and x.nbytes == total.nbytes), None
            ):
                spent.died = total.born

    def op_ended(self, name: str, result: Any, workspace: int, frame: FrameType | None) -> None:
        try:
            describe, now = partial(self._made, name, frame), self.now()
            for tensor in tensors_in(result if type(result) in (tuple, list) else (result,)):
                self.storages.lives(tensor, describe, now)
            if workspace:
                life = Life(workspace, TensorSpec((workspace,), "uint8", "cpu", 1), now)
                self._made(f"{name}'s workspace", frame, life)
                self.storages.add_momentary(life)
            if self._is_look_due and frame is not None and self.thread.stage == "forward":
                self._is_look_due = False
                self.look_at_variables(frame)
        except Exception as error:
            report_fault(self.report, "the memory of an op", error)

    def op_raised(self, error: Exception) -> None:
        self.failed_at = self.now()

    def _made(self, name: str, frame: FrameType | None, life: Life) -> None:
        thread = self.thread
        life.op, life.stage, life.site, life.node = name, thread.stage, thread.site, thread.node
        if thread.is_between_nodes and name == "add":
            thread.summed = life, thread.operands
        elif frame is not None and (thread.stage == "forward" or torch.is_grad_enabled()):
            if thread.stage == "backward":
                life.site = self.session.observation.sites.at(frame, None, thread.site)
                thread.recomputed.append(life)
            else:  # An optimizer's closure too.
                life.site, life.stage = self.session.observation.sites.at(frame, None), "forward"

    def recomputation_ended(self) -> None:
        """What a checkpoint has computed again and still has, it has for backward."""
        lives, self.thread.recomputed = self.thread.recomputed, []
        for life in lives:
            if life.died == NEVER and life.category == "other":
                life.category, life.is_in_a_pass = "saved", True

    def _at_highest(self, ledger: Ledger, life: Life, tensor: Tensor) -> None:
        ledger.allocator = allocations.allocator_figures(tensor.device)
        if ledger.highest > _WORTH_A_LOOK * self._looked_at:
            self._looked_at, self._is_look_due = ledger.highest, True

    def nodes_made(self, result: object, site: Site) -> None:
        """Hears of a graph as it grows, since no pass may ever come."""
        thread, module = self.thread, site.module and site.module.ref()
        first, thread.walked_until = thread.walked_until, next_sequence_number()
        results = result if isinstance(result, tuple | list) else (result,)

        def made_by_autograd(life: Life) -> None:
            life.site, life.stage = site, thread.stage

        for tensor in saved_since(first, tensors_in(results)):
            for life in self.storages.lives(tensor, made_by_autograd, self.now()):
                if life.category == "other" and life.born != BEFORE:
                    life.category, life.released = "saved", NEVER
                    life.is_of_evaluation = (
                        isinstance(module, torch.nn.Module) and not module.training
                    )

    def compiled_call_begins(self, site: Site) -> None:
        self.report(_COMPILED)
        self.note_frees(self.now())
        self.thread.compiled_calls.append(allocations.is_followed())
        allocations.follow_this_thread(False)  # Or Dynamo's guards would fail.

    def compiled_call_ended(self, site: Site, result: object) -> None:
        if self.thread.compiled_calls:
            allocations.follow_this_thread(self.thread.compiled_calls.pop())
            self._unseen_maker = self.now(), site
            with unwatched():
                for tensor in tensors_in(result if isinstance(result, tuple | list) else (result,)):
                    self.meet(tensor)

    def iteration_ended(self) -> None:
        self._unseen_maker = NEVER, NOWHERE
        for ledger in self.storages.ledgers.values():
            if len(ledger.lives) > _LIVES_IN_A_WINDOW + 2 * ledger.survivors:
                ledger.close_window(self.now())

    def _step_begins(self, optimizer: Optimizer, has_closure: bool, frame: FrameType) -> None:
        with report_errors(self.report, "the optimizer's memory"), unwatched():
            self.thread.stage = "optimizer"
            self.thread.site = self.session.observation.sites.at(frame, None)
            self.optimizer_settings = dict(optimizer.defaults)
            maker, self._unseen_maker = self._unseen_maker, None
            self.mark(holders.state_of(optimizer), "optimizer")
            self.mark_weights(trained_by(optimizer))
            self._unseen_maker = maker
            self.look_at_variables(frame)

    def _step_ends(self, optimizer: Optimizer, frame: FrameType) -> None:
        with report_errors(self.report, "the optimizer's memory"), unwatched():
            self.thread.stage, self.thread.site = "forward", NOWHERE
            self.mark(holders.state_of(optimizer), "optimizer")
