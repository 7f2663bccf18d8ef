"""Which pass of a trace to show first, and each pass folded around the node of its finding."""

from functools import cache

from .._model import Finding, Pass, TraceData
from .counting import tally
from .folding import Folding
from .gradients import has_nonfinite_norm
from .whole_passes import Whole, checkpoints_by_pass, is_of_checkpoint, whole


def main_pass(trace: TraceData) -> Pass:
    """One that went wrong, or else the largest of the outermost."""
    unfinished = [run for run in trace.passes if run.status != "completed"]
    if unfinished:
        return unfinished[0]
    blamed = trace.findings[0] if trace.findings else None
    if blamed is not None and blamed.severity != "note":
        run = next((x for x in trace.passes if x.number == blamed.pass_number), None)
        while run is not None and is_of_checkpoint(run):
            run = run.parent
        if run is not None:
            return run

    def interest(run: Pass) -> tuple[bool, bool, bool, int]:
        has_the_line = blamed is not None and blamed.location in tally(run.columns.location)
        overflowed = blamed is not None and has_nonfinite_norm(run)
        return has_the_line, overflowed, run.parent is None, 0 if overflowed else len(run.nodes)

    return max(trace.passes, key=interest)


class Foldings:
    def __init__(self, trace: TraceData) -> None:
        self._trace, self.checkpoints = trace, checkpoints_by_pass(trace)
        self.whole, self.of = cache(self._whole), cache(self._folding)

    def _whole(self, run: Pass) -> Whole:
        return whole(run, self.checkpoints.get(run, []))

    def node_in(self, run: Pass, number: int | None, node: int | None) -> int | None:
        """Where a node of the pass with that number is in this whole one, if it is."""
        if number is None or node is None:
            return None
        if number == run.number:
            return node if 0 <= node < len(run.nodes) else None
        return self.whole(run).index_of.get((number, node))

    def finding_in(self, run: Pass) -> Finding | None:
        """The first error or warning that showed in it."""
        numbers = {run.number, *(x.number for x in self.checkpoints.get(run, ()))}
        alarms = (x for x in self._trace.findings if x.severity != "note")
        return next((x for x in alarms if x.pass_number in numbers), None)

    def origin_in(self, run: Pass) -> int | None:
        """The node that its finding blames."""
        finding = self.finding_in(run)
        return self.node_in(run, finding.pass_number, finding.node) if finding else None

    def _folding(self, run: Pass) -> Folding:
        return Folding(self.whole(run).run, self.origin_in(run))
