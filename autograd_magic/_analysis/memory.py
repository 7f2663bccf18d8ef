"""How much saved memory a pass still held as it went."""

from .._model import Pass

_MAX_POINTS = 400


def held_over_time(run: Pass) -> list[tuple[int, int]] | None:
    """Pairs of a time and the bytes held from then on. `None` if memory was not measured."""
    if run.saved is None:
        return None
    held = sum(storage.nbytes for storage in run.saved)
    points = [(run.start_ns, held)]
    releases = [(s.released_ns, s.nbytes) for s in run.saved if s.released_ns is not None]
    for time, nbytes in sorted(releases):
        held -= nbytes
        points.append((time, held))
    points = points[: -1 : len(points) // _MAX_POINTS + 1] + points[-1:]
    if run.duration_ns is not None:
        points.append((run.start_ns + run.duration_ns, held))
    return points
