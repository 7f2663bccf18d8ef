"""The gradients that reached the leaves, in one pass and from pass to pass."""

from collections import Counter

from .._model import Pass, TraceData
from .ops import LEAF
from .order import backward_order

_MAX_PASSES = 400


def named_leaves(run: Pass, order: list[int]) -> dict[str, int]:
    """Each leaf's index by a name of its own, nearest the loss first."""
    leaves: dict[str, int] = {}
    seen: Counter[str] = Counter()
    for index in order:
        if run.columns.name[index] == LEAF:
            name = run.columns.parameter[index] or "unnamed leaf"
            seen[name] += 1
            leaves[name if seen[name] == 1 else f"{name} ({seen[name]})"] = index
    return leaves


def norm_history(trace: TraceData) -> dict[str, dict[int, float | None]]:
    """Each named leaf's norm, by the number of each pass that ran it.

    Of very many passes it takes an even sample, and the first in which a norm was not finite.
    """
    stride = len(trace.passes) // _MAX_PASSES + 1
    broken = (at for at, run in enumerate(trace.passes) if has_nonfinite_norm(run))
    last = len(trace.passes) - 1
    chosen = {*range(0, last, stride), last, next(broken, last)} if trace.passes else set()
    history: dict[str, dict[int, float | None]] = {}
    for at in sorted(chosen):
        run = trace.passes[at]
        for name, index in named_leaves(run, backward_order(run)).items():
            if run.columns.ran[index] and run.columns.parameter[index]:
                history.setdefault(name, {})[run.number] = run.columns.grad_norm[index]
    return history


def has_nonfinite_norm(run: Pass) -> bool:
    return any(norm and not norm < float("inf") for norm in run.columns.grad_norm)
