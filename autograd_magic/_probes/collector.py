"""Gathers one recording's facts, and shows them to the rules as they become complete."""

import sys
import threading
from dataclasses import dataclass, replace
from types import FrameType

from torch import Tensor

from .._analysis.paths import children_of, descendants
from .._model import Finding, Location, Pass
from .._model.evidence.failures import Failure, NoHistory
from .._model.evidence.history import Access, History, Leaf, PassFacts
from .._rules import Blame, Review
from .._runtime.described import DescribedPass
from .._runtime.session import Session
from .._torch.facts_tensors import (
    hide_weak_references,
    is_being_transformed,
    is_readable,
    total,
    watch_wrappers,
    without_torch_function,
)
from .._torch.live_pass import AtEnd, LivePass, PassWatcher
from .._torch.patches import Patches
from .._torch.tensors import fetch
from .bystanders import Bystanders
from .context import Context, ThreadState
from .edges import EdgeWatcher
from .flow import Flow
from .gradients import Gradients
from .inspector import OpInspector
from .leaves import LeafState, Leaves
from .models import Models
from .op_failures import OpFailures, all_cuts
from .pass_failures import PassFailures
from .pass_recorder import describe_error
from .retention import Retentions
from .tags import NO_MARKS, Tag
from .trail import Trail
from .writes import Writes

_MAX_CUTS = 256
_NUMBER_HAS_NO_BACKWARD = "object has no attribute 'backward'"


def _patch_torch(session: Session, patches: Patches) -> None:
    hide_weak_references(patches, Tag)
    watch_wrappers(patches, session.observation.wrapped)


@dataclass
class _OpenPass:
    described: DescribedPass
    run: Pass
    states: dict[int, LeafState]
    roots: list[Tag]
    edges: EdgeWatcher
    is_scaled: bool
    threads: set[ThreadState]
    """Those whose step it ends."""


class Collector:
    def __init__(self, session: Session, light: bool, review: Review) -> None:
        context = self._context = Context(session, light)
        self._review = review
        self._bystanders = Bystanders()
        self._in_doubt: set[Leaf] = set()
        self._final: History | None = None
        self._lock = threading.RLock()
        self._leaves = Leaves(context)
        self._retentions = Retentions(context, self._leaves)
        self._flow = Flow(context, self._leaves, self._retentions.model_ran_often)
        writes = Writes()
        self._gradients = Gradients(context, self._leaves, self._flow, writes)
        self._pass_failures = PassFailures(context, writes)
        self._models = Models(context, self._leaves)
        self._open: dict[LivePass | None, _OpenPass] = {}
        failures = OpFailures(context, self._flow, self._failed)
        self._inspector = OpInspector(
            context, self._leaves, self._flow, self._gradients, failures, self._models
        )
        session.patch_once(_patch_torch)
        session.observation.inspectors += (self._inspector,)

    def _failed(self, failure: Failure) -> None:
        with self._lock:
            self._review.add_failure(failure)

    def watch(self, described: DescribedPass, run: Pass) -> tuple[PassWatcher, PassWatcher]:
        """Watchers for before and after the one that fills in `run`."""
        live = described.live
        with without_torch_function():
            self._gradients.pass_begins()
            states: dict[int, LeafState] = {}
            if not is_being_transformed():
                for index, tensor in live.graph.leaves.items():
                    if state := self._flow.tag_of(tensor).leaf:
                        states[index], state.uses = state, 0
                        state.facts.name = run.columns.parameter[index] or state.facts.name
                        if live.call.accumulates:
                            self._leaves.pass_begins(state, tensor)
            tags = (self._context.tags.of(root) for root in live.call.roots)
            roots = [tag for tag in tags if tag is not None]
            is_scaled = any(tag.marks and tag.marks.scaled for tag in roots)
            if parent := self._open.get(live.parent):
                is_scaled |= parent.is_scaled
            edges = EdgeWatcher(self._context, live)
        threads = self._taking_part(states, roots)
        if parent is None:
            self._context.thread.calls_backward = True
        self._open[live] = _OpenPass(described, run, states, roots, edges, is_scaled, threads)

        def ended() -> None:
            with without_torch_function():
                self._pass_ended(self._open.pop(live))

        return edges, AtEnd(ended)

    def _taking_part(self, states: dict[int, LeafState], roots: list[Tag]) -> set[ThreadState]:
        """A thread that calls backward itself only shares the leaves, and has its own steps."""
        users = set[ThreadState]().union(*(state.used_ns for state in states.values()))
        helpers = (thread for thread in users if not thread.calls_backward)
        return {self._context.thread, *helpers, *(tag.thread for tag in roots if tag.leaf is None)}

    def facts_so_far(
        self, live: LivePass, trail: Trail | None, has_ended: bool, error: Exception | None
    ) -> PassFacts | None:
        """Of a pass whose record is not filled in yet, with the trail's measurements instead."""
        opened = self._open.get(live)
        if opened is None:
            return None
        columns, sent = opened.run.columns, {}
        if trail is not None:
            ran: list[bool | None] = [began is not None for began in trail.began]
            columns = columns.copy(grad_norm=trail.norms[:], start_ns=trail.began[:], ran=ran)
            sent = trail.delivered(opened.edges.results if has_ended else set())
        run = replace(opened.run, columns=columns, error=describe_error(error) if error else None)
        with without_torch_function():
            return self._facts(replace(opened, run=run), sent)

    def foresee(self, facts: PassFacts) -> Blame | None:
        with self._lock:
            return self._review.foresee(facts)

    def keep(self, live: LivePass, facts: PassFacts, blame: Blame) -> list[Finding]:
        """Puts it among the findings. Returns those that stand in for it, as its causes."""
        with self._lock:
            self._open[live].edges.confirmed = facts.sent
            return self._review.keep(blame, self._final or self._history())

    def _facts(self, opened: _OpenPass, sent: dict[tuple[int, int], float]) -> PassFacts:
        edges = opened.edges
        facts = PassFacts(
            opened.run,
            {index: state.facts for index, state in opened.states.items()},
            sent=sent,
            steep=edges.steep,
            withheld=edges.withheld,
            definitions=edges.definitions,
            scaled=opened.is_scaled,
            updated_at=self._context.updated_at,
        )
        self._flow.nonfinite.check_now()
        for thread in list(opened.threads):
            facts.nonfinite_at |= thread.nonfinite_at
        self._read_loss(facts, opened.described, opened.roots)
        return facts

    def _pass_ended(self, opened: _OpenPass) -> None:
        described, run, states = opened.described, opened.run, opened.states
        context, graph = self._context, described.live.graph
        if is_being_transformed() or context.tags.is_closed:
            return
        facts = self._facts(opened, opened.edges.sent())
        with self._lock:
            if context.tags.is_closed:
                return
            self._note_losses(opened.roots)
            if parent := self._open.get(described.live.parent):
                parent.threads |= opened.threads
            if run.status == "completed":
                self._credit(facts, states, graph.leaves)
            else:
                for state in states.values():
                    self._leaves.forget_gradient(state)
                if run.status == "failed" and (
                    found := self._pass_failures.explain(run, described)
                ):
                    self._review.add_failure(found)
            self._pass_failures.remember(run, graph)
            self._review.add_pass(facts)
            if run.parent is None and run.kind == "backward" and not run.create_graph:
                context.step_ended(opened.threads)
                for thread in opened.threads:
                    self._flow.cuts.forget_escapes(thread)
                if context.step & (context.step - 1) == 0:
                    self._models.describe_unreached(sys._getframe())
            if run.status == "completed":
                self._retentions.pass_ended(run, graph, opened.threads, sys._getframe())

    def _note_losses(self, roots: list[Tag]) -> None:
        history = self._context.history
        for tag in roots:
            history.behind_losses |= tag.live
            for cut, bits in all_cuts(tag).items():
                if cut in history.cuts or len(history.cuts) < _MAX_CUTS:
                    history.cuts[cut] = history.cuts.get(cut, 0) | bits

    def _read_loss(self, facts: PassFacts, described: DescribedPass, roots: list[Tag]) -> None:
        for tag in roots:
            marks = tag.marks or NO_MARKS
            origin = self._flow.nonfinite.named(marks.nonfinite, described.names)
            facts.loss_nonfinite = facts.loss_nonfinite or origin
            facts.constant_term = facts.constant_term or marks.constant_term
        root, *others = described.live.call.roots or [None]
        if self._context.light or others or not isinstance(root, Tensor):
            return
        if is_readable(root) and root.numel() == 1 and (found := total(root)) is not None:
            (facts.loss,) = fetch([found])

    def _credit(
        self, facts: PassFacts, states: dict[int, LeafState], tensors: dict[int, Tensor]
    ) -> None:
        run = facts.run
        fed = descendants(children_of(run, facts.withheld), run.roots) if facts.withheld else None
        access = Access("accumulates into", self._context.thread.name, run.location)
        for index, state in states.items():
            if fed is not None and index not in fed:
                continue
            if run.kind == "grad":
                state.facts.got_gradient |= any(target == index for _, target in facts.sent)
            elif run.columns.ran[index] is not False:
                self._leaves.accumulated(state, tensors[index], access)
                facts.reached.append(state.facts)
            else:
                state.facts.pruned = True

    def stop(self, frame: FrameType) -> None:
        """Takes a last look at the user's tensors, and lets go of them."""
        observation = self._context.session.observation
        observation.inspectors = tuple(
            x for x in observation.inspectors if x is not self._inspector
        )
        try:
            with self._lock, without_torch_function():
                if self._final is None:
                    self._last_look(frame)
        finally:
            with self._lock:
                self._context.tags.close()
                self._retentions.close()
                self._flow.nonfinite.close()
                self._flow.running_sums.clear()
                self._leaves.close()
                self._final = self._final or self._history()

    def _last_look(self, frame: FrameType) -> None:
        others = self._bystanders
        others.recording_ends()
        self._in_doubt = {x.facts for x in self._leaves.states if others.is_in_doubt(x)}
        self._models.describe_unreached(frame)
        self._leaves.note_inherited_gradients(others.is_cut_off)
        self._retentions.last_look(frame, self._flow.running_sums, others.is_cut_off)

    def _history(self) -> History:
        """A copy, since other threads go on adding to it while the rules read."""
        history = self._context.history
        return replace(
            history,
            leaves=[leaf for leaf in history.leaves if leaf not in self._in_doubt],
            stale=history.stale.copy(),
            races=history.races.copy(),
            non_leaves=history.non_leaves.copy(),
            retentions=history.retentions.copy(),
        )

    def findings(self, error: str | None, error_at: Location | None) -> list[Finding]:
        history = self._final = self._final or self._history()
        history.error, history.error_at = error, error_at
        cuts = self._flow.cuts.recent_escapes()
        if cuts and error and error.endswith(_NUMBER_HAS_NO_BACKWARD):
            self._failed(NoHistory(error, error_at, cuts, None))
        return self.findings_so_far()

    def findings_so_far(self) -> list[Finding]:
        with self._lock:
            return self._review.findings(self._final or self._history())

    def sightings(self) -> list[tuple[str, Location | None]]:
        with self._lock:
            return self._review.sightings(self._final or self._history())
