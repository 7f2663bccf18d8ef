"""What held one device's memory over a recording."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from .records import Location, TensorSpec
from .words import size

Category = Literal["parameters", "gradients", "optimizer", "saved", "other"]
CATEGORIES: tuple[Category, ...] = get_args(Category)
Stage = Literal["forward", "backward", "optimizer"]
LAYER_NUMBER = re.compile(r"\.(\d+)(?=\.|$)")


@dataclass(frozen=True)
class Block:
    """One storage, which all of its views share. Times count from the start of the trace."""

    nbytes: int
    category: Category
    made_ns: int | None
    """`None` if it was there before the recording."""
    freed_ns: int | None
    released_ns: int | None = None
    """When the graph let go of it. From then on it is "other"."""
    location: Location | None = None
    module: str | None = None
    op: str | None = None
    name: str | None = None
    """A parameter's, or that of a variable that held it."""
    spec: TensorSpec | None = None
    pass_number: int | None = None
    node: int | None = None
    """In that pass, the node that saved it or whose backward made it."""

    def __repr__(self) -> str:
        about = [self.name or self.op, str(self.location or "")]
        return f"<Block of {', '.join([size(self.nbytes), self.category, *filter(None, about)])}>"

    def category_at(self, time_ns: int) -> Category | None:
        """`None` if it was not alive then."""
        if (self.made_ns or 0) > time_ns or (
            self.freed_ns is not None and self.freed_ns <= time_ns
        ):
            return None
        is_released = self.released_ns is not None and self.released_ns <= time_ns
        return "other" if is_released else self.category


@dataclass(frozen=True)
class Advice:
    kind: str
    message: str
    saved_bytes: int
    """By how much the peak would fall, estimated by replaying the blocks' lives."""
    location: Location | None = None

    def __str__(self) -> str:
        return f"About {size(self.saved_bytes)} less: {self.message}"


class Holding(NamedTuple):
    """The blocks of one category that one line made."""

    nbytes: int
    category: Category
    location: Location | None
    blocks: int
    is_old: bool
    modules: tuple[tuple[str, int], ...] = ()
    """Its bytes by module, largest first, with `*` for the number of a layer."""


def _by_module(blocks: list[Block]) -> tuple[tuple[str, int], ...]:
    sizes = Counter[str]()
    for block in blocks:
        if block.module:
            sizes[LAYER_NUMBER.sub(".*", block.module)] += block.nbytes
    return tuple(sizes.most_common())


@dataclass(frozen=True, repr=False)
class Memory:
    start_bytes: int
    peak_bytes: int
    peak_ns: int
    location: Location | None
    module: str | None
    phase: Stage | None
    """`None` if the level never rose."""
    at_peak: dict[str, int]
    levels: list[tuple[int, ...]] = field(default_factory=list)
    """Each is a time, and then the bytes of each category from then on."""
    blocks: list[Block] = field(default_factory=list)
    """Largest first. Of a long loop, only those of the steps around the peak."""
    listed_ns: tuple[int, ...] = (0, 0)
    """From when to when `blocks` covers the run."""
    advice: list[Advice] = field(default_factory=list)
    allocator_bytes: int | None = None
    """What the device's allocator had handed out at the peak."""
    reserved_bytes: int | None = None

    @property
    def unexplained_bytes(self) -> int | None:
        return None if self.allocator_bytes is None else self.allocator_bytes - self.peak_bytes

    def by_line(self, time_ns: int | None = None) -> list[Holding]:
        """What is alive at the peak or at that time, largest first."""
        at = self.peak_ns if time_ns is None else time_ns
        groups: dict[tuple[Category, Location | None, bool], list[Block]] = {}
        for block in self.blocks:
            if category := block.category_at(at):
                key = category, block.location, block.made_ns is None
                groups.setdefault(key, []).append(block)
        found = (
            Holding(sum(x.nbytes for x in own), kind, line, len(own), is_old, _by_module(own))
            for (kind, line, is_old), own in groups.items()
        )
        return sorted(found, key=lambda holding: -holding.nbytes)

    def __repr__(self) -> str:
        phase = f" in {self.phase}" if self.phase else ""
        return (
            f"<Memory: from {size(self.start_bytes)} to a peak of {size(self.peak_bytes)}{phase}>"
        )
