"""The passes that a long loop did not keep."""

from bisect import bisect_left, bisect_right

from .._model import DroppedPasses, TraceData
from .._model.dropped import joined


def dropped_count(trace: TraceData) -> int:
    return sum(stretch.count for stretch in trace.dropped)


def gaps(trace: TraceData) -> list[DroppedPasses]:
    """One summary for each run of dropped passes between two kept ones."""
    kept = sorted(run.number for run in trace.passes)
    result: list[DroppedPasses] = []
    for stretch in trace.dropped:
        if result and bisect_left(kept, stretch.first) <= bisect_right(kept, result[-1].last):
            result[-1] = joined(result[-1], stretch)
        else:
            result.append(stretch)
    return result
