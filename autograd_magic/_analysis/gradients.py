"""The gradients that reached the leaves, in one pass and from pass to pass."""

import math
from collections import Counter
from collections.abc import Callable

from .._model import Pass
from .ops import LEAF
from .order import backward_order

_MAX_PASSES, _MAX_BROKEN = 400, 1000

Norms = dict[int, float | None]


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


def norm_history(passes: list[Pass], whole: Callable[[Pass], Pass]) -> dict[str, Norms]:
    """Each named leaf's norm, by the number of each pass that ran it.

    Of very many passes it takes an even sample, and the first in which a norm was not finite.
    """
    stride, last = len(passes) // _MAX_PASSES + 1, len(passes) - 1
    broken = (at for at, run in enumerate(passes) if has_nonfinite_norm(run))
    chosen = {*range(0, last, stride), last, next(broken, last)} if last > 0 else set()
    history: dict[str, Norms] = {}
    for run in (whole(passes[at]) for at in sorted(chosen)):
        for name, index in named_leaves(run, backward_order(run)).items():
            if run.columns.ran[index] and run.columns.parameter[index]:
                history.setdefault(name, {})[run.number] = run.columns.grad_norm[index]
    return history


def sample_of(series: list[tuple[str, Norms]], most: int) -> list[tuple[str, Norms]]:
    """An even sample of the weights, and every leaf that was ever not finite."""
    if len(series) <= most:
        return series
    weights = [name for name, _ in series if "bias" not in name.rpartition(".")[2]]
    weights = weights or [name for name, _ in series]
    broken = [name for name, norms in series if any(map(_is_nonfinite, norms.values()))]
    chosen = {*weights[:: (len(weights) - 1) // most + 1], *broken[:_MAX_BROKEN]}
    return [entry for entry in series if entry[0] in chosen]


def _is_nonfinite(norm: float | None) -> bool:
    return norm is not None and not norm < math.inf


def is_on_meta(run: Pass) -> bool:
    """Then its tensors had sizes and no values."""
    specs = (spec for each in run.columns.gradients for spec in each or () if spec)
    return next((spec.device == "meta" for spec in specs), False)


def has_nonfinite_norm(run: Pass) -> bool:
    return any(map(_is_nonfinite, run.columns.grad_norm))
