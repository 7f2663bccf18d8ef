"""`graph-freed`: a pass through nodes that an earlier pass has used up."""

from .._model.evidence.failures import Failure, Freed
from .._model.evidence.history import History
from .._model.evidence.topics import Topic
from .._model.words import counted
from .node_kinds import op_name
from .registry import Rank, Rule, anywhere, declare
from .wording import Draft, line

KIND = declare("graph-freed", Rank.EXCEPTION, {"graph-growth": anywhere})


class FreedGraphs(Rule):
    kinds = (KIND,)
    needs = Topic.FAILURES, Topic.LINEAGE, Topic.LEAVES

    def explain(self, failure: Failure, history: History) -> Draft | None:
        return _freed(failure) if isinstance(failure, Freed) else None


def _freed(failure: Freed) -> Draft:
    location = failure.shared_at or failure.entered_at or failure.location
    related = [
        ("freed by", failure.freed_at),
        ("used again", failure.entered_at),
        ("failed backward", failure.location),
    ]
    made = f"The result of `{op_name(failure.node or 'op')}`"
    origin = "on this line" if failure.shared_at else "before tracing began"
    if failure.freed_at is None:
        return Draft(
            KIND,
            "error",
            location,
            f"{made}, made {origin}, is part of this loss, and a backward pass that was not "
            "traced has freed what its graph saved.",
            "Compute it again in this cell, or .detach() it if no gradient should flow through "
            "it. Trace the earlier backward() too, to see both.",
            related,
        )
    message = (
        f"{made}, made {origin}, is part of two backward passes. The first, on "
        f"{line(failure.freed_at, location)}, freed the tensors that its graph of "
        f"{counted(failure.shared_nodes, 'node')} had saved."
    )
    return Draft(KIND, "error", location, message, _cure(failure), related)


def _cure(failure: Freed) -> str:
    if failure.made_again:
        return (
            "It is carried from one step into the next. Call .detach() on it after each step "
            "(`state = state.detach()`), or start it afresh."
        )
    if failure.freed_by_grad and not failure.updated_between:
        return (
            "Pass create_graph=True to that autograd.grad() if its result goes into the loss, "
            "and retain_graph=True if not."
        )
    if failure.freed_at == failure.location and (
        failure.updated_between or not failure.is_whole_graph
    ):
        return (
            "It is computed once and used in every step. Compute it inside the loop, or under "
            "torch.no_grad() if what is behind it need not train."
        )
    if failure.updated_between:
        return (
            "Give the first loss a .detach() of it if that loss should not train what made it, "
            "or else compute it again for the second."
        )
    return "Add the losses and call backward() once, or pass retain_graph=True to all but the last."
