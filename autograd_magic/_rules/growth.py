"""`graph-growth`: graphs that are kept alive from step to step."""

from collections.abc import Iterator

from .._model.evidence.history import History, Retention
from .._model.evidence.topics import Topic
from .non_leaves import mistaken_for_leaves
from .registry import Rank, Rule, declare
from .wording import Draft, line, named

KIND = declare("graph-growth", Rank.COST)

_CURES = {
    "rewalked": "Call .detach() on it after each step, and drop retain_graph=True.",
    "chained": "Use .item() or .detach() on what goes into it, or put it under torch.no_grad().",
    "stored": "Store .item() or .detach() of the tensor instead.",
}
_EVALUATION_CURE = "No backward() uses them, so compute them under `with torch.no_grad():`."


class Growth(Rule):
    kinds = (KIND,)
    needs = Topic.RETENTION, Topic.LEAVES

    def findings(self, history: History) -> Iterator[Draft]:
        if mistaken_for_leaves(history):
            return  # `w = w - rate * w.grad` chains too, and has a finding of its own.
        # A cell that raised may have been on its way to a pass through all that it had collected.
        was_cut_short = history.error is not None and "memory" not in history.error.lower()
        found = [x for x in history.retentions.values() if x.spans_steps or not was_cut_short]
        # One growing graph is also a chain, and whatever is computed from a chain is one too.
        rewalked = [kept for kept in found if kept.how == "rewalked"]
        yield from map(_draft, rewalked[:1] or found)


def _draft(kept: Retention) -> Draft:
    fix = _CURES[kept.how] if kept.ever_walked else _EVALUATION_CURE
    related = [("backward" if kept.how == "rewalked" else "computed", kept.made_at)]
    return Draft(KIND, "warning", kept.location, lambda: _message(kept), fix, related)


def _message(kept: Retention) -> str:
    if kept.how == "rewalked":
        first, last = kept.nodes or (0, 0)
        return (
            "The result of this line is carried into the next step with its graph, which "
            f"retain_graph=True on {line(kept.made_at, kept.location)} keeps. The pass grew from "
            f"{first:,} to {last:,} nodes in {kept.graphs:,} steps."
        )
    if kept.how == "chained":
        return (
            "This line builds on its own earlier result, which has a grad_fn, so it keeps the "
            f"graphs of {kept.graphs:,} steps alive."
        )
    return (
        f"{named(kept.holder, 'something')} keeps tensors from "
        f"{line(kept.made_at, kept.location)} that have a grad_fn: at least {kept.graphs:,} "
        "graphs were alive at once."
    )
