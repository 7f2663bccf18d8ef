"""Routes a picture's arrows along the gaps between boxes, each long one in a lane of its own."""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

from matplotlib.path import Path

# In inches, on a figure of our own.
WIDTH, HEIGHT, COLUMN, ROW = 1.6, 0.5, 1.96, 0.78

Point = tuple[float, float]


class Spot(NamedTuple):
    x: float
    y: float
    heading: int
    """1 in a band that flows to the right, -1 in one that flows to the left."""

    @property
    def gap_after(self) -> float:
        return round(self.x + self.heading * COLUMN / 2, 2)

    @property
    def gap_before(self) -> float:
        return round(self.x - self.heading * COLUMN / 2, 2)


def _lanes(gaps: dict[int, Hashable], room: float) -> dict[int, float]:
    """Spreads the arrows that share a gap evenly over it."""
    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for arrow, gap in gaps.items():
        sharing[gap].append(arrow)
    return {
        arrow: room * ((at + 0.5) / len(arrows) - 0.5)
        for arrows in sharing.values()
        for at, arrow in enumerate(arrows)
    }


def _is_long(start: Spot, end: Spot, turns: Collection[float]) -> bool:
    """`turns` has the two outermost gaps, where one band leads on to the next."""
    if abs(start.gap_after - end.gap_before) > 0.02:
        return True
    if start.heading != end.heading:
        return start.gap_after not in turns
    return end.y - start.y > 2.2 * ROW


def routes(ends: Sequence[tuple[Spot, Spot]]) -> list[tuple[Path, bool]]:
    """Each with whether it is long, and so passes other boxes."""
    gaps = sorted(start.gap_after for start, _ in ends)
    outermost = gaps[:1] + gaps[-1:]
    long = {at: (a, b) for at, (a, b) in enumerate(ends) if _is_long(a, b, outermost)}
    down = _lanes({at: a.gap_after for at, (a, _) in long.items()}, 0.24)
    across = _lanes({at: b.y for at, (_, b) in long.items()}, 0.22)
    landings = _lanes({at: b for at, (_, b) in long.items()}, WIDTH / 2)
    found = []
    for at, (start, end) in enumerate(ends):
        if at not in long:
            found.append((_short(start, end), False))
            continue
        # It leaves off the middle, where the short arrows are.
        leave = start.x + start.heading * WIDTH / 2, start.y + (0.14 if end.y > start.y else -0.14)
        x, y, landing = start.gap_after + down[at], end.y - 0.46 + across[at], end.x + landings[at]
        turns = [(x, leave[1]), (x, y), (landing, y - 0.001)]
        found.append((_rounded([leave, *turns, (landing, end.y - HEIGHT / 2)]), True))
    return found


def _short(start: Spot, end: Spot) -> Path:
    leave = start.x + start.heading * WIDTH / 2, start.y
    arrive, x = (end.x - end.heading * WIDTH / 2, end.y), start.gap_after
    if start.heading != end.heading:
        x += start.heading * 0.06
        return _rounded([leave, (x, start.y), (x, end.y), arrive])
    curve = [leave, (x, start.y), (x - end.heading * 0.1, end.y), arrive]
    return Path(curve, [Path.MOVETO, *[Path.CURVE4] * 3])


def _rounded(points: list[Point]) -> Path:
    def near(corner: Point, other: Point) -> Point:
        share = min(0.4, 0.07 / (math.dist(corner, other) or 1))
        (x, y), (other_x, other_y) = corner, other
        return x + (other_x - x) * share, y + (other_y - y) * share

    vertices, codes = [points[0]], [Path.MOVETO]
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        vertices += [near(corner, before), corner, near(corner, after)]
        codes += [Path.LINETO, Path.CURVE3, Path.CURVE3]
    return Path([*vertices, points[-1]], [*codes, Path.LINETO])
