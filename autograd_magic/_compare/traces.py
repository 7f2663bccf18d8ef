"""Compares two traces pass by pass, up to the first at which they part."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from .._analysis.ops import LEAF, op_name
from .._model import Pass, Step, TraceData
from .._model.text import legible_name
from .passes import compare_passes
from .results import PassComparison

_OF_NORMS = 30
"""Times the tolerance, for the few numbers that are known without sketches."""
_CLIPPED = 0.05
"""Smaller changes of a gradient's norm are left to the sketches, which know of kinks."""


class ModuleChange(NamedTuple):
    module: str
    time_ns: tuple[int, int]
    saved_bytes: tuple[int, int]


@dataclass
class TraceComparison:
    a: TraceData
    b: TraceData
    passes: PassComparison | None = None
    """The first at which they part, or else the first of all."""
    step: int | None = None
    """The first at which two loops part."""
    is_same: bool = False
    modules: list[ModuleChange] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def _outermost(trace: TraceData) -> list[Pass]:
    return [run for run in trace.passes if run.parent is None and run.nodes]


def _paired(a: TraceData, b: TraceData) -> list[tuple[Pass, Pass]]:
    """By their numbers where a long loop has dropped some, and else in order."""
    if not (a.dropped or b.dropped):
        return list(zip(_outermost(a), _outermost(b), strict=False))
    theirs = {run.number: run for run in _outermost(b)}
    return [(run, theirs[run.number]) for run in _outermost(a) if run.number in theirs]


def _is_identical(a: Pass, b: Pass) -> bool:
    ours, theirs = a.columns, b.columns
    is_alike = (ours.name, a.edges, ours.gradients) == (theirs.name, b.edges, theirs.gradients)
    return is_alike and (ours.sketches, ours.grad_norm) == (theirs.sketches, theirs.grad_norm)


def compare_traces(a: TraceData, b: TraceData, tolerance: float | None) -> TraceComparison:
    found, pairs = TraceComparison(a, b), _paired(a, b)
    if not pairs:
        lacking = " and ".join(name for name, x in (("a", a), ("b", b)) if not _outermost(x))
        found.notices.append(f"There is no pass to compare{f' in {lacking}' * bool(lacking)}.")
        return found
    nested = {(run.parent, run.parent_node): run for run in (*a.passes, *b.passes) if run.parent}
    has_nested = {run for run, _ in nested}
    first = found.passes = compare_passes(*pairs[0], nested, tolerance)
    for pair in pairs[1:] if first.is_same else ():
        if has_nested.isdisjoint(pair) and _is_identical(*pair):
            continue
        if not (later := compare_passes(*pair, nested, tolerance, is_later=True)).is_same:
            found.passes = later
            break
    found.is_same = found.passes.is_same
    found.modules = _module_changes(a, b, pairs, first.modules)
    _compare_the_rest(found, found.passes, pairs)
    return found


def _differ(first: float | None, second: float | None, tolerance: float) -> bool:
    if first is None or second is None or (first != first and second != second):
        return False
    return not math.isclose(first, second, rel_tol=tolerance, abs_tol=tolerance * 1e-3)


def _leaf_norm(run: Pass) -> float | None:
    rows = zip(run.columns.name, run.columns.grad_norm, strict=True)
    norms = [norm for name, norm in rows if name == LEAF and norm is not None]
    return math.hypot(*norms) if norms else None


def _compare_the_rest(
    found: TraceComparison, passes: PassComparison, pairs: list[tuple[Pass, Pass]]
) -> None:
    """The steps, which a long loop has more of than passes, and what needs no sketches."""
    a, b, say = found.a, found.b, found.notices.append
    loose = min(0.5, _OF_NORMS * passes.tolerance)
    if not passes.is_related:
        say("The graphs have little in common, so these seem to be different models.")
    elif not passes.has_values:
        lacking = [name for name, x in (("a", a), ("b", b)) if not _has_values(x)]
        say(
            f"There are no values in {' and '.join(lacking) or 'that pass'}, so only graphs, sizes "
            "and times were compared. Record both with --values to find the first op that differs."
        )
        if any(_differ(_leaf_norm(x), _leaf_norm(y), loose) for x, y in pairs[:1]):
            found.is_same = False
            say("The norm of the gradients differs, so the values do too.")
    if passes.is_same and passes.crossings:
        kink, error = passes.crossings[0]
        where = f" in {legible_name(kink.module)}" if kink.module else ""
        say(
            f"Rounding moved values across the kink of {op_name(kink.name)}{where}, which changed "
            f"its gradient by {error:.1g}. Give a tolerance to count that as a difference."
        )
    steps = (x.number for x in a.steps if (x.pass_number or 0) >= passes.a.number)
    is_loop = sum(x.kind == "backward" for x, _ in pairs) > 1 or len(a.steps) > 1
    parted = [] if passes.is_same or not is_loop else [next(steps, passes.a.number)]
    theirs = {step.number: step for step in b.steps}
    for step in a.steps:
        if (other := theirs.get(step.number)) and (what := _step_change(step, other, loose)):
            if step.number <= min(parted, default=step.number) and (
                len(pairs) > 1 or found.is_same
            ):
                parted.append(step.number)
                found.is_same = False
                say(f"In step {step.number:,} {what}.")
            break
    found.step = min(parted, default=None)
    counts = [len(_outermost(x)) for x in (a, b)]
    if counts[0] != counts[1] and not (a.dropped or b.dropped):
        found.is_same = False
        say(f"a has {counts[0]:,} passes and b has {counts[1]:,}.")


def _has_values(trace: TraceData) -> bool:
    return any(any(run.columns.sketches) for run in trace.passes)


def _step_change(a: Step, b: Step, tolerance: float) -> str | None:
    for name, words, allowed in (
        ("lr", "learning rate", 1e-6),
        ("loss", "loss", tolerance),
        ("grad_norm", "norm of the gradient that the optimizer got", max(tolerance, _CLIPPED)),
        ("update_ratio", "update's size", tolerance),
    ):
        first, second = getattr(a, name), getattr(b, name)
        if _differ(first, second, allowed):
            return f"the {words} is {first:.4g} in a and {second:.4g} in b"
    return None


def _module_changes(
    a: TraceData, b: TraceData, pairs: list[tuple[Pass, Pass]], names: dict[str, str]
) -> list[ModuleChange]:
    """For one pass on average, largest change in time first."""
    times, saved = (Counter[str](), Counter[str]()), (Counter[str](), Counter[str]())
    for side, trace in enumerate((a, b)):
        compared = {pair[side] for pair in pairs}
        callers = {(run.parent, run.parent_node) for run in trace.passes}
        for run in (x for x in trace.passes if x in compared or x.parent in compared):
            columns = run.columns
            rows = zip(
                columns.module,
                columns.duration_ns,
                columns.device_ns,
                columns.saved_bytes,
                strict=True,
            )
            for index, (module, host, device, nbytes) in enumerate(rows):
                name = (names.get(module, module) if side else module) if module else "no module"
                times[side][name] += 0 if (run, index) in callers else max(host or 0, device or 0)
                saved[side][name] += 0 if run.parent else nbytes or 0
    count = len(pairs)
    changes = [
        ModuleChange(
            x,
            (times[0][x] // count, times[1][x] // count),
            (saved[0][x] // count, saved[1][x] // count),
        )
        for x in times[0] | times[1] | saved[0] | saved[1]
    ]
    return sorted(changes, key=lambda change: -abs(change.time_ns[0] - change.time_ns[1]))
