"""`stale-grad`: a gradient that one update used, and that went into the next as well."""

from collections.abc import Iterator

from .._model import Finding
from .._model.evidence.history import History
from .wording import finding, line, listed

KIND = "stale-grad"


def stale(history: History) -> Iterator[Finding]:
    by_pass: dict[object, Finding] = {}
    for (accumulated_at, updated_at), updates in history.stale.items():
        leaves = list({update.leaf: None for update in updates})
        fix = "Set each .grad to None, or call .grad.zero_(), after the update."
        if updates[0].by_optimizer:
            fix = "Call zero_grad() on that optimizer after each step, or before each backward()."
        found = finding(
            KIND,
            "warning",
            accumulated_at,
            f"This backward() adds to gradients of {listed(leaves)} that the update on "
            f"{line(updated_at, accumulated_at)} has already used. Nothing clears them, so each "
            "update applies the earlier ones again.",
            fix,
            [("update", updated_at)],
        )
        by_pass.setdefault(accumulated_at, found)
    yield from by_pass.values()
    if history.inherited and not by_pass:
        _, accumulated_at, updated_at, _ = history.inherited[0]
        yield finding(
            KIND,
            "note",
            accumulated_at or updated_at,
            f"{listed([update.leaf for update in history.inherited])} had gradients from before "
            "tracing began. The update used those too, and nothing in the cell clears them.",
            "Unless you mean to accumulate across cells, call zero_grad() before backward().",
            [("update", updated_at)],
        )
