"""Finds graphs that outlive their steps."""

import sys
from collections import Counter
from collections.abc import Callable
from types import FrameType

from torch import Tensor

from .._model import Location, Pass
from .._model.evidence.history import Retention
from .._model.evidence.topics import Topic
from .._runtime.sites import Site
from .._torch.creation import next_sequence_number
from .._torch.tensor_identity import is_readable
from .bystanders import Bystanders
from .containers import ContainerFinder
from .inspector import OpInspector
from .probe import Context, OpenPass, Probe
from .tags import NO_TAINT, Tag, Taint
from .threads import ThreadState

MIN_CHAINED_STEPS = 3
MIN_STORED_STEPS = 4
MIN_GROWING_PASSES = 6
MIN_UNWALKED = 10
_MAX_EARLY_LOOKS = 16


class Retentions(Probe):
    provides = Topic.RETENTION
    needs = (Topic.LINEAGE, Topic.OTHER_THREADS)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        ops = context.probe(OpInspector)
        ops.lineage.on_sum, ops.lineage.on_old_input = self._summed, self._chained
        ops.lineage.on_used_often = self._model_ran_often
        self._leaves = ops.leaves
        self._sums: dict[Location | None, tuple[Tag, int]] = {}
        """For each line that builds up a sum or a concatenation: its result and its terms."""
        self._found = context.history.retentions
        self._containers = ContainerFinder(context)
        self._walked: set[Location | None] = set()
        self._walked_late: set[Location | None] = set()
        """Lines whose nodes waited for several steps and then did get their pass."""
        self._looked_in: set[tuple[ThreadState, int]] = set()
        self._tentative: dict[ThreadState, tuple[int, dict[Location | None, Retention]]] = {}
        """Found in what looked like evaluation, but may be one long forward pass. With the
        sequence number at that time."""
        self._step_ends: dict[int, list[int]] = {}
        self._growth: dict[Location | None, tuple[int, int, int]] = {}

    def _summed(self, inputs: list[Tag], tag: Tag, result: Tensor) -> None:
        if is_readable(result) and (tag.op.endswith("cat") or result.dim() == 0):
            last, terms = self._sums.get(tag.site.location, (None, 1))
            goes_on = inputs[0] is last or inputs[1] is last
            self._sums[tag.site.location] = tag, terms + 1 if goes_on else 2

    def _chained(self, old: Tag, taint: Taint | None, site: Site) -> Taint | None:
        chained = (old.taint or NO_TAINT).chained_iterations + 1
        if chained <= (taint or NO_TAINT).chained_iterations:
            return taint
        known = self._found.get(site.location)
        if chained >= MIN_CHAINED_STEPS and (not known or known.how == "chained"):
            longest = max(chained, known.graphs if known else 0)
            self._found[site.location] = Retention("chained", site.location, longest)
        return (taint or NO_TAINT)._replace(chained_iterations=chained)

    def pass_ended(self, opened: OpenPass) -> None:
        run, graph = opened.run, opened.described.live.graph
        if run.status != "completed":
            return
        locations, numbers = run.columns.location, graph.sequence_numbers
        self._walked.update({id(place): place for place in locations}.values())
        for thread in opened.threads:
            looked_at, tentative = self._tentative.pop(thread, (0, {}))
            if tentative and not (numbers and min(numbers) < looked_at):
                self._found.update(tentative)
        if run.parent is not None or run.kind != "backward" or not numbers:
            return
        ends = self._step_ends.setdefault(run.thread.native_id, [])
        if len(ends) == 2 and min(numbers) < ends[0]:
            late = {place for place, n in zip(locations, numbers, strict=True) if n < ends[0]}
            self._walked_late |= late
            self._note_growth(run, numbers, ends[1])
        ends[:] = [*ends[-1:], next_sequence_number()]
        counts = self._context.iteration, self._context.thread.iterations
        if any(n > MIN_STORED_STEPS and (n <= 16 or n & (n - 1) == 0) for n in counts):
            self._found.update(self._look(sys._getframe(), lambda thread: False))

    def _note_growth(self, run: Pass, numbers: list[int], previous_end: int) -> None:
        """A retained graph that each pass extends, and walks again in full."""
        if not run.retain_graph:
            return
        first, last, times = self._growth.get(run.location, (len(numbers), 0, 0))
        times = times + 1 if len(numbers) > last else 0
        self._growth[run.location] = first if times else len(numbers), len(numbers), times
        # Without a chain, the passes only start from ever later points of one finished graph.
        if times + 2 >= MIN_GROWING_PASSES and self._has_chains():
            joins = (t for s, t in run.edges if numbers[t] < previous_end <= numbers[s])
            made_at = next((run.columns.location[target] for target in joins), None)
            sizes = first, len(numbers)
            location = made_at or run.location
            self._found[location] = Retention(
                "rewalked", location, times + 2, made_at=run.location, nodes=sizes
            )

    def _model_ran_often(self, frame: FrameType) -> None:
        """What an evaluation function collects is gone once it returns, so we look now."""
        own = self._context.thread
        if (own, own.iteration) not in self._looked_in and len(self._looked_in) < _MAX_EARLY_LOOKS:
            self._looked_in.add((own, own.iteration))
            found = self._look(frame, lambda thread: thread is own)
            self._tentative[own] = next_sequence_number(), found

    def last_look(self, frame: FrameType) -> None:
        """A thread that is cut off may be on its way to a pass through all that it collects."""
        is_cut_off = self._context.probe(Bystanders).is_cut_off
        for thread, (_, tentative) in self._tentative.copy().items():
            if not is_cut_off(thread):
                self._found.update(tentative)
        self._found.update(self._look(frame, lambda thread: not is_cut_off(thread)))
        # Running totals of an evaluation loop, which has no passes to count steps by.
        for location, (tag, terms) in self._sums.copy().items():
            is_long = terms >= MIN_UNWALKED and not is_cut_off(tag.thread)
            if is_long and self._is_from_evaluation(tag) and not self._found:
                self._found[location] = Retention(
                    "chained", location, terms, ever_walked=False, spans_steps=False
                )

    def _has_chains(self) -> bool:
        return any(found.how != "stored" for found in list(self._found.values()))

    def _look(
        self, frame: FrameType, may_evaluate: Callable[[ThreadState], bool]
    ) -> dict[Location | None, Retention]:
        """Counts the live tensors with a history, by the line that made them."""
        by_line: dict[Location | None, list[Tag]] = {}
        for tag, tensor in self._context.tags.alive():
            if tag.reachable_leaves and tag.leaf is None and tensor.requires_grad:
                by_line.setdefault(tag.site.location, []).append(tag)
        stored = {
            line: tags
            for line, tags in by_line.items()
            if len({tag.iteration for tag in tags}) >= MIN_STORED_STEPS
        }
        if not stored:
            for line, tags in by_line.items():
                last = [tag for tag in tags if not tag.is_old and may_evaluate(tag.thread)]
                if len(last) >= MIN_UNWALKED and self._is_from_evaluation(last[-1]):
                    stored[line] = last
        return self._blame(stored, frame) if stored and not self._has_chains() else {}

    def _blame(
        self, stored: dict[Location | None, list[Tag]], frame: FrameType
    ) -> dict[Location | None, Retention]:
        """A graph also keeps the tensors that it saved, so only those that the user holds count."""
        found: dict[Location | None, Retention] = {}
        held = self._containers.find([tag for tags in stored.values() for tag in tags], frame)
        for holder, tags in held.items():
            made_at = Counter(tag.site.location for tag in tags).most_common(1)[0][0]
            steps = len({tag.iteration for tag in tags})
            graphs = steps if steps >= MIN_STORED_STEPS else len(tags)
            if steps >= MIN_STORED_STEPS or (
                made_at not in self._walked and graphs >= MIN_UNWALKED
            ):
                location = self._containers.storing_line(holder, made_at) or made_at
                found[location] = Retention(
                    "stored",
                    location,
                    graphs,
                    holder,
                    made_at,
                    made_at in self._walked,
                    steps >= MIN_STORED_STEPS,
                )
        if held or any(known.how == "stored" for known in list(self._found.values())):
            return found
        newest = max((tag for tags in stored.values() for tag in tags), key=lambda t: t.order)
        made_at = newest.site.location
        steps = len({tag.iteration for tag in stored[made_at]})
        # With no holder in sight it could be garbage, but the collector would have thinned that.
        if steps >= max(MIN_UNWALKED, 0.8 * self._context.iteration):
            found[made_at] = Retention(
                "stored", made_at, steps, None, made_at, made_at in self._walked
            )
        return found

    def _is_from_evaluation(self, tag: Tag) -> bool:
        """Whether it comes from many runs of a model since the last pass."""
        if tag.is_old or tag.site.location in self._walked:
            return False
        return any(
            x.uses >= MIN_UNWALKED and x.evidence.bit & tag.reachable_leaves
            for x in self._leaves.states
        )

    def close(self) -> None:
        self._sums.clear()
        for location, found in self._found.copy().items():
            used = self._walked_late if found.spans_steps else self._walked
            if found.how != "rewalked" and (found.made_at or location) in used:
                del self._found[location]
