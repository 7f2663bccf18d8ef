"""The life of each storage on one device, and the level that they add up to."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from .._model import TensorSpec
from .._model.memory import CATEGORIES, Category, Stage
from .._runtime.sites import NOWHERE, Site

BEFORE, NEVER = -1, 1 << 62
_MOST_LEVELS = 800
_OTHER = CATEGORIES.index("other")

Level = tuple[int, ...]


@dataclass(eq=False, slots=True)
class Life:
    nbytes: int
    spec: TensorSpec
    born: int
    site: Site = NOWHERE
    op: str | None = None
    stage: Stage | None = None
    died: int = NEVER
    category: Category = "other"
    released: int = NEVER
    """By the graph, if it was saved."""
    is_in_a_pass: bool = False
    is_of_evaluation: bool = False
    name: str | None = None
    node: tuple[int, int] | None = None
    last_use: int = BEFORE
    last_forward_use: int = BEFORE
    first_backward_use: int = NEVER


class Span(NamedTuple):
    nbytes: int
    born: int
    died: int


def peak_of(spans: Iterable[Span | Life], start: int) -> int:
    """The highest level from `start` on."""
    changes: Counter[int] = Counter()
    for span in spans:
        if span.died > max(span.born, start):
            changes[max(span.born, start)] += span.nbytes
            changes[span.died] -= span.nbytes
    return max(accumulate((changes[time] for time in sorted(changes)), initial=0))


def _levels(lives: Iterable[Life], start: int, end: int) -> Iterator[Level]:
    changes: dict[int, list[int]] = {start: [0] * len(CATEGORIES)}
    for life in lives:
        released = min(life.released, life.died) if life.category == "saved" else life.died
        for at, born, died in (
            (CATEGORIES.index(life.category), life.born, released),
            (_OTHER, released, life.died),
        ):
            if died > (born := max(born, start)):
                for time, change in ((born, life.nbytes), (died, -life.nbytes)):
                    changes.setdefault(time, [0] * len(CATEGORIES))[at] += change
    level = [0] * len(CATEGORIES)
    for time in sorted(time for time in changes if time <= end):
        level = [a + b for a, b in zip(level, changes[time], strict=True)]
        yield time, *level


def total(level: Level) -> int:
    return sum(level[1:])


def _thinned(levels: list[Level]) -> list[Level]:
    """Keeps the two ends, and the lowest and the highest of each stretch of time."""
    if len(levels) <= _MOST_LEVELS:
        return levels
    width, stretches = 2 * levels[-1][0] // _MOST_LEVELS + 1, dict[int, list[Level]]()
    for level in levels:
        stretches.setdefault(level[0] // width, []).append(level)
    kept = {pick(each, key=total) for each in stretches.values() for pick in (min, max)}
    return sorted({levels[0], *kept, levels[-1]})


class Window(NamedTuple):
    """Whole steps, with every life that reaches into them."""

    start: int
    end: int
    lives: list[Life]
    peak: Level


class Ledger:
    def __init__(self) -> None:
        self.lives: list[Life] = []
        self.level = self.highest = 0
        self.levels: list[Level] = []
        self.fullest: Window | None = None
        self.allocator: tuple[int, int] | None = None
        """Its own two figures, when the level was highest."""
        self.survivors = 0
        """How many lives the last window passed on."""
        self._start = 0

    @property
    def is_used(self) -> bool:
        """A device that only holds what other variables have is no part of the report."""
        return bool(self.levels) or any(max(x.born, x.last_use) != BEFORE for x in self.lives)

    def add(self, life: Life) -> bool:
        """Returns whether the level is now higher than ever."""
        self.lives.append(life)
        self.level += life.nbytes
        if life.born == BEFORE:
            self.highest += life.nbytes
        is_highest = self.level > self.highest
        self.highest = max(self.highest, self.level)
        return is_highest

    def end(self, life: Life, time: int) -> None:
        life.died = time
        self.level -= life.nbytes

    def close_window(self, end: int) -> None:
        """So that a long loop's record stays bounded. Only the fullest window keeps its lives."""
        lives, self.lives = self.lives, [x for x in self.lives if x.died == NEVER]
        self.survivors = len(self.lives)
        levels = list(_levels(lives, self._start, end))
        window = Window(self._start, end, lives, max(levels, key=total))
        if self.fullest is None or total(window.peak) > total(self.fullest.peak):
            self.fullest = window
        self.levels, self._start = _thinned(self.levels + levels), end + 1
