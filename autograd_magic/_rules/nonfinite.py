"""`nonfinite-forward` and `nonfinite-grad`: where a NaN or an Inf was born."""

import math

from .._analysis.paths import Paths, descendants
from .._model.evidence.history import History, Nonfinite, PassFacts
from .._torch.error_messages import ABOUT_NONFINITE, ANOMALY
from .node_kinds import RESHAPING, kind_of, op_name
from .nonfinite_advice import advice
from .registry import Rank, declare
from .wording import Draft, in_module, joined, line, listed, number

FORWARD = declare("nonfinite-forward", Rank.VALUES)
GRAD = declare("nonfinite-grad", Rank.VALUES)

_OVERFLOWING_NORM = 1e18  # Its square is near the end of single precision.
_OVERFLOW_CURE = "Scale this op's inputs down, or compute it in a wider type."
_MASK_CURE = "Mask with a large finite number, or select with torch.where()."
_LATE_MASK_CURE = "Replace or drop the bad entries before this op, not after it."
_DERIVATIVE_CURE = "Keep this op's inputs finite, and away from where its derivative is infinite."


def _forward_advice(origin: Nonfinite) -> str | None:
    if origin.infinity_from:
        return advice(origin.op, "masked")
    if origin.source == "computed":
        return advice(origin.op, "NaN" if origin.has_nan else "Inf")
    return None


def _is_bad(norm: float | None) -> bool:
    return norm is not None and not math.isfinite(norm)


def nonfinite_forward(facts: PassFacts) -> Draft | None:
    origin, run = facts.loss_nonfinite, facts.run
    if origin is None and not _is_bad(facts.loss):
        return None
    if origin is None:
        return Draft(
            FORWARD,
            "error",
            run.columns.location[run.roots[0]] or run.location,
            f"The loss is {facts.loss}. The op that made it so was not seen: it ran before "
            "tracing began, or in compiled code.",
            "Put the forward pass in the traced cell, uncompiled.",
        )
    if origin.source == "loss scaling":
        return None
    related = [("infinity from", origin.infinity_from), ("backward", run.location)]
    message, fix = _story(origin)
    loss = "the loss" if facts.loss is None else f"the loss, which is {facts.loss}"
    message += f" That reached {loss}."
    return Draft(FORWARD, "error", origin.location, message, fix, related)


def refused_nan(history: History) -> Draft | None:
    """Some ops and checks raise on a NaN, before it can reach a backward pass."""
    origin = history.last_nan
    if origin is None or not ABOUT_NONFINITE.search(history.error or ""):
        return None
    message, fix = _story(origin)
    message += f" The exception on {line(history.error_at, origin.location)} came after that."
    related = [("infinity from", origin.infinity_from), ("raised", history.error_at)]
    return Draft(FORWARD, "error", origin.location, message, fix, related)


def _story(origin: Nonfinite) -> tuple[str, str]:
    what = "NaN" if origin.has_nan else "Inf"
    if origin.affected and origin.affected[1] > 1:
        what += f" in {origin.affected[0]:,} of {origin.affected[1]:,} values"
    op = origin.op if " " in origin.op else f"`{origin.op}`"
    op += in_module(origin.module)
    if origin.source == "input":
        return (
            f"An input of {op} already had {what}, and no traced op made it so.",
            "Check the data and the parameters with torch.isfinite(), and clean or initialise "
            "them. To see where it came from, put the code that made them in the traced cell.",
        )
    if origin.source == "written":
        return (
            f"{op} put {what}.",
            "Use a finite value here, or select the valid entries before any arithmetic: "
            "multiplying by zero does not remove a NaN or an Inf.",
        )
    if origin.infinity_from:
        source = line(origin.infinity_from, origin.location)
        fix = _forward_advice(origin) or _MASK_CURE
        return f"{op} turned the infinities from {source} into {what}.", fix
    ranges = [
        number(low) if low == high else f"{number(low)} to {number(high)}"
        for low, high in origin.operand_ranges
    ]
    operands = f", from operands of {joined(ranges)}" if ranges else ""
    fix = _forward_advice(origin) or _OVERFLOW_CURE
    return f"{op} made {what} ({origin.dtype}){operands}.", fix


def has_nonfinite_gradient(facts: PassFacts) -> bool:
    norms = facts.run.columns.grad_norm
    return not math.isfinite(sum(filter(None, norms)) + sum(facts.sent.values()))


def anomalous_node(facts: PassFacts) -> int | None:
    """The node at which anomaly mode ended the pass, for returning a NaN."""
    match, columns = ANOMALY.search(facts.run.error or ""), facts.run.columns
    if match is None:
        return None
    named = (i for i, name in enumerate(columns.name) if name == match[1])
    measured = (index for index in named if columns.grad_norm[index] is not None)
    return max(measured, key=lambda index: columns.start_ns[index] or 0, default=None)


def behind_anomaly(facts: PassFacts, paths: Paths, node: int) -> int:
    """Anomaly mode lets an Inf through, so the node that it names need not be the cause."""
    is_spoiled = _is_bad(facts.run.columns.grad_norm[node])
    cause = first_nonfinite_node(facts, paths, [node]) if is_spoiled else None
    return node if cause is None else cause


def first_nonfinite_node(
    facts: PassFacts, paths: Paths, ends: list[int] | None = None
) -> int | None:
    """Of those whose NaN or Inf got as far as `ends`, or else as a result of the pass."""
    run, sent, columns = facts.run, facts.sent, facts.run.columns
    bad = {index for index, norm in enumerate(columns.grad_norm) if _is_bad(norm)}
    ends = ends or [index for index in bad if not paths.children[index]]
    lost = [s for (s, t), norm in sent.items() if _is_bad(norm) and not columns.ran[t]]
    sources = [[p for p in above if p in bad] for above in paths.parents]
    spoiled = descendants(sources, [*ends, *(source for source in lost if source in bad)])
    culprits = [source for source in lost if source not in bad]
    for node in spoiled:
        finite = [
            p for p in paths.parents[node] if p not in bad and columns.grad_norm[p] is not None
        ]
        guilty = [p for p in finite if _is_bad(sent.get((p, node)))]
        if not (guilty or sources[node] or node in run.roots):
            # Only edges of steep nodes are measured, so it was one of the others.
            others = [p for p in finite if (p, node) not in sent]
            guilty = sorted(others, key=lambda p: _suspicion(facts, p))[-1:]
        culprits += guilty
    return min(culprits, key=lambda index: columns.start_ns[index] or 0, default=None)


def _suspicion(facts: PassFacts, node: int) -> tuple[bool, bool, float]:
    columns = facts.run.columns
    computes = kind_of(columns.name[node]) not in RESHAPING | {"Add", "Sub", "Sum", "Select"}
    return computes, columns.location[node] in facts.nonfinite_at, columns.grad_norm[node] or 0


def is_in_half_precision(facts: PassFacts, paths: Paths, node: int) -> bool:
    slots = (facts.run.columns.gradients[index] or () for index in (node, *paths.children[node]))
    return any(spec and spec.dtype == "float16" for specs in slots for spec in specs)


def is_overflow(facts: PassFacts, paths: Paths, node: int) -> bool:
    """As opposed to a singular derivative, which no smaller scale would cure."""
    is_huge = (facts.run.columns.grad_norm[node] or 0) > _OVERFLOWING_NORM
    is_scaled_up = facts.scaled and node not in facts.steep
    return is_huge or is_scaled_up or is_in_half_precision(facts, paths, node)


def nonfinite_grad(
    facts: PassFacts, paths: Paths, node: int, raised_at: int | None = None
) -> Draft:
    columns = facts.run.columns
    op, location = op_name(columns.name[node]), columns.location[node]
    below = descendants(paths.children, [node])
    hit = [
        leaf for at, leaf in facts.leaves.items() if at in below and _is_bad(columns.grad_norm[at])
    ]
    made = [
        facts.sent.get((node, child), columns.grad_norm[child]) for child in paths.children[node]
    ]
    what = "NaN" if node == raised_at or any(norm != norm for norm in made) else "Inf"
    effect = f", which reached {listed(hit) if hit else 'the result'}."
    if raised_at is not None:
        effect = f". Anomaly mode raised at `{columns.name[raised_at]}`."
    message = (
        f"The backward of `{op}`{in_module(columns.module[node])} turned a finite gradient (norm "
        f"{number(columns.grad_norm[node] or 0)}) into {what}{effect}"
    )
    fix = advice(op, "backward") or _DERIVATIVE_CURE
    origin = facts.nonfinite_at.get(location)
    if origin is not None:
        message += (
            f" Its forward values were already not finite, from `{origin.op}` on "
            f"{line(origin.location, location)}: masking them later hides that only from the loss."
        )
        fix = _forward_advice(origin) or _LATE_MASK_CURE
    elif is_overflow(facts, paths, node) and node not in facts.steep:
        fix = "The gradient overflowed. Lower the loss scale or the weights, or use a wider type."
    related = [
        ("not finite from", origin and (origin.infinity_from or origin.location)),
        ("its backward", facts.definitions.get(node)),
        ("backward", facts.run.location),
    ]
    return Draft(GRAD, "error", location or facts.run.location, message, fix, related)
