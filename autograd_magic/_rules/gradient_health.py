"""Follows the size of gradients from pass to pass, to tell causes from their later effects."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from .._analysis.paths import Paths
from .._model import Finding, Location
from .._model.evidence.history import History, Leaf, PassFacts
from .exploding import Divergence, after_divergence, diverged, exploded, largest_gradient
from .nonfinite import (
    anomalous_node,
    behind_anomaly,
    first_nonfinite_node,
    has_nonfinite_gradient,
    is_in_half_precision,
    is_overflow,
    nonfinite_forward,
    nonfinite_grad,
    refused_nan,
)
from .vanishing import Vanished, vanished

MIN_DEAD_PASSES = 5
MAX_OVERFLOWS_IN_A_ROW = 25
"""GradScaler halves its scale after each, so by then it is not the scale's doing."""


@dataclass
class _Streak:
    first: Vanished
    passes: int
    from_the_start: bool


@dataclass(frozen=True)
class Blame:
    """For a NaN or an Inf."""

    finding: Finding
    node: int | None = None
    """`None` if the forward pass made it."""
    module: str | None = None
    is_overflow: bool = False
    """Of a gradient that a smaller loss scale would keep finite."""
    follows_divergence: bool = False


def _blame(facts: PassFacts, paths: Paths) -> Blame | None:
    if found := nonfinite_forward(facts):
        return Blame(found, module=facts.loss_nonfinite.module if facts.loss_nonfinite else None)
    if (raised_at := anomalous_node(facts)) is not None:
        cause = behind_anomaly(facts, paths, raised_at)
        return Blame(nonfinite_grad(facts, paths, cause, raised_at), cause)
    node = first_nonfinite_node(facts, paths) if has_nonfinite_gradient(facts) else None
    if node is None:
        return None
    can_be_scaled = facts.scaled or is_in_half_precision(facts, paths, node)
    overflowed = can_be_scaled and is_overflow(facts, paths, node)
    return Blame(nonfinite_grad(facts, paths, node), node, is_overflow=overflowed)


class GradientHealth:
    def __init__(self) -> None:
        self._nonfinite: Finding | None = None
        self._overflow: Finding | None = None
        self._overflows = 0
        self._skipped: Finding | None = None
        """The first fault in a pass whose step GradScaler will have skipped."""
        self._skipped_passes = self._scaled_passes = 0
        self._explosion: Finding | None = None
        self._courses: dict[Location | None, Divergence] = {}
        self._streaks: dict[Leaf, _Streak] = {}
        self._sound: set[Leaf] = set()
        self._foreseen: dict[tuple[str, Location | None], Finding] = {}
        self.follows_divergence = False

    def add(self, facts: PassFacts, paths: Paths) -> None:
        run = facts.run
        if self._nonfinite is not None:
            return  # All that follows is spoiled.
        found = None
        if blame := _blame(facts, paths):
            found = self._judge_overflow(facts, blame) if blame.is_overflow else blame.finding
        elif run.kind == "backward" and run.parent is None and not has_nonfinite_gradient(facts):
            self._judge_sizes(facts, paths)
        self._scaled_passes += facts.scaled and run.parent is None
        if found is not None and facts.scaled and self._overflows <= MAX_OVERFLOWS_IN_A_ROW:
            self._skipped = self._skipped or found
            self._skipped_passes += run.parent is None
        elif found is not None:
            course = self._courses.get(run.location)
            self.follows_divergence = course is not None and course.is_under_way
            if course is not None and self.follows_divergence:
                found = after_divergence(found, course)
            self._nonfinite = found

    def add_failed(self, facts: PassFacts) -> None:
        if self._nonfinite is not None:
            return
        was_stopped = facts.run.status == "interrupted"
        if anomalous_node(facts) is not None:
            blame = _blame(facts, Paths(facts))
            self._nonfinite = blame.finding if blame else None
        elif was_stopped and not facts.scaled and (found := nonfinite_forward(facts)):
            self.keep(Blame(found))

    def foresee(self, facts: PassFacts) -> Blame | None:
        """What there is to report of a pass that is still running. It changes nothing."""
        blame = _blame(facts, Paths(facts))
        if blame is None:
            return None
        if blame.is_overflow and self._overflows < MAX_OVERFLOWS_IN_A_ROW:
            return None if facts.scaled or self._overflow else blame
        course = self._courses.get(facts.run.location)
        if course is None or not course.is_under_way or facts.scaled:
            return blame
        found = after_divergence(blame.finding, course)
        return replace(blame, finding=found, follows_divergence=True)

    def keep(self, blame: Blame) -> None:
        """Reports what was foreseen also if its pass is then stopped, or is not the first."""
        self._foreseen.setdefault((blame.finding.kind, blame.finding.location), blame.finding)
        self.follows_divergence |= blame.follows_divergence

    def _judge_overflow(self, facts: PassFacts, blame: Blame) -> Finding | None:
        found = blame.finding
        self._overflows += 1
        if not facts.scaled and self._overflow is None:
            self._overflow = found
        return found if self._overflows > MAX_OVERFLOWS_IN_A_ROW else None

    def _judge_sizes(self, facts: PassFacts, paths: Paths) -> None:
        self._overflows = 0
        if self._overflow is not None:  # The user's own loss scaling recovered from it.
            self._overflow = replace(self._overflow, severity="note")
        location, largest = facts.run.location, largest_gradient(facts)
        if largest is None:
            return
        course = self._courses.get(location)
        if not facts.scaled:
            size = largest[1]
            course = course.after(size, facts.updated_at) if course else Divergence(size, size)
            self._courses[location] = course
        if self._explosion is None and not (course and course.is_under_way and course.rises > 1):
            self._explosion = exploded(facts, paths)
        victims = {
            leaf: found for found in vanished(facts, paths, self._sound) for leaf in found.leaves
        }
        for leaf in facts.reached if victims or self._streaks else ():
            if leaf not in victims:
                self._streaks.pop(leaf, None)
            elif leaf in self._streaks:
                self._streaks[leaf].passes += 1
            else:
                self._streaks[leaf] = _Streak(victims[leaf], 1, leaf not in self._sound)
        self._sound.update(leaf for leaf in facts.reached if leaf not in victims)

    def findings(self, history: History) -> Iterator[Finding]:
        nonfinite = self._nonfinite or refused_nan(history) or self._overflow
        if nonfinite is None and self._skipped is not None:
            is_occasional = self._skipped_passes <= self._scaled_passes / 2
            nonfinite = replace(self._skipped, severity="note") if is_occasional else self._skipped
        key = nonfinite and (nonfinite.kind, nonfinite.location)
        spoiled = [nonfinite] if nonfinite else []
        spoiled += [found for its, found in self._foreseen.items() if its != key]
        course = next((course for course in self._courses.values() if course.is_certain), None)
        if self._explosion is not None:
            yield self._explosion
            if self.follows_divergence or not spoiled:
                return
        if spoiled:
            yield from spoiled
        elif course is not None:
            yield diverged(course)
            return
        sound_inputs = {leaf.made_at for leaf in self._sound if not leaf.is_parameter}
        lasting = {
            streak.first.finding.location: streak.first.finding
            for leaf, streak in reversed(self._streaks.items())
            if (streak.from_the_start and (leaf.is_parameter or leaf.made_at not in sound_inputs))
            or (streak.first.can_begin_late and streak.passes >= MIN_DEAD_PASSES)
        }
        yield from lasting.values()
