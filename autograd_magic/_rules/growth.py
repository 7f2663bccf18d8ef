"""`graph-growth`: graphs that are kept alive from step to step."""

from collections.abc import Iterator

from .._model import Finding
from .._model.evidence.history import History, Retention
from .wording import finding, line, named

KIND = "graph-growth"
_EVALUATION_CURE = "No backward() uses them, so compute them under `with torch.no_grad():`."


def growth(history: History) -> Iterator[Finding]:
    # A cell that raised may have been on its way to a pass through all that it had collected.
    was_cut_short = history.error is not None and "memory" not in history.error.lower()
    found = [kept for kept in history.retentions.values() if kept.spans_steps or not was_cut_short]
    # One growing graph is also a chain, and whatever is computed from a chain is one too.
    rewalked = [retention for retention in found if retention.how == "rewalked"]
    for retention in rewalked[:1] or found:
        yield _describe(retention)


def _describe(kept: Retention) -> Finding:
    if kept.how == "rewalked":
        first, last = kept.nodes or (0, 0)
        message = (
            "The result of this line is carried into the next step with its history, which "
            f"retain_graph=True on {line(kept.made_at, kept.location)} keeps. The pass grew from "
            f"{first:,} to {last:,} nodes in {kept.graphs:,} steps."
        )
        fix = "Call .detach() on it after each step, and drop retain_graph=True."
        return finding(KIND, "warning", kept.location, message, fix, [("backward", kept.made_at)])
    if kept.how == "chained":
        message = (
            "This line builds on its own earlier result, which has a history, so it keeps the "
            f"graphs of {kept.graphs:,} steps alive."
        )
        fix = "Use .item() or .detach() on what goes into it, or put it under torch.no_grad()."
    else:
        message = (
            f"{named(kept.holder, 'something')} keeps tensors from "
            f"{line(kept.made_at, kept.location)} with their history: at least {kept.graphs:,} "
            "graphs were alive at once."
        )
        fix = "Store .item() or .detach() of the tensor instead."
    fix = fix if kept.ever_walked else _EVALUATION_CURE
    return finding(KIND, "warning", kept.location, message, fix, [("computed", kept.made_at)])
