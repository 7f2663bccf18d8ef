"""Says what a recording looked for and what it did not, so that silence promises nothing."""

from collections.abc import Collection, Iterator

from .._analysis.curves import MIN_STEPS, stalled
from .._analysis.gradients import is_on_meta
from .._model import TraceData
from .._model.evidence.history import History
from .._model.evidence.training import Training
from .._rules import KINDS, names_a_cause
from .._rules.wording import joined
from .._torch.compiled import is_compiled_node

_MOST_MUTED_NAMED = 5


def coverage(
    trace: TraceData, history: History, mute: Collection[str], has_watched_steps: bool
) -> list[str]:
    """The same on every run of a cell, since nbval compares it."""
    sentences: list[str] = []
    if trace.passes and all(finding.severity == "note" for finding in trace.findings):
        sentences += _without_alarm(trace, history, mute)
        if has_watched_steps:
            sentences.append(
                "That is of the first steps. Later traced ones were checked only for NaN and Inf, "
                "and for missing or exploding gradients, and watched ones only for NaN and Inf."
            )
    if history.is_checking:
        sentences += _of_checks(trace)
    return sentences


def _without_alarm(trace: TraceData, history: History, mute: Collection[str]) -> Iterator[str]:
    verdict = "No error or warning" if trace.findings else "No finding"
    if len(mute) == len(KINDS):
        yield f"{verdict}, since none was looked for."
        return
    curve = history.of(Training).curve_of()
    if stalled(curve) and not any(map(names_a_cause, trace.findings)):
        advice = "" if history.is_checking else " Trace again with --check, to test the step."
        yield f"The loss did not plainly fall, and no cause was found.{advice}"
    is_short = curve.count < MIN_STEPS
    is_meta = all(map(is_on_meta, trace.passes))
    unread = "a light trace" if trace.light else is_meta and "the meta device has no values"
    obstacles = {
        "missing gradients": None,
        "NaN and Inf": unread,
        "the sizes of gradients": unread,
        "the loss's inputs": unread,
        "the optimizer": not trace.steps and "no update ran",
        "the course of the loss": unread or (is_short and "too few steps"),
    }
    checked = [subject for subject, obstacle in obstacles.items() if not obstacle]
    yield f"{verdict}. Checked: {joined(checked)}."
    by_obstacle: dict[str, list[str]] = {}
    for subject, obstacle in obstacles.items():
        if obstacle:
            by_obstacle.setdefault(obstacle, []).append(subject)
    unchecked = [f"{joined(subjects)} ({why})" for why, subjects in by_obstacle.items()]
    yield f"Not checked: {'; '.join([*unchecked, *_blind_spots(trace, history, mute)])}."


def _blind_spots(trace: TraceData, history: History, mute: Collection[str]) -> Iterator[str]:
    if mute:
        named = len(mute) <= _MOST_MUTED_NAMED
        yield f"{joined(sorted(mute)) if named else f'{len(mute)} kinds'} (muted)"
    if trace.error or any(run.status != "completed" for run in trace.passes):
        yield "what only a complete run shows"
    if any(any(map(is_compiled_node, set(run.columns.name))) for run in trace.passes):
        yield "the inside of compiled code (needs --eager)"
    if not history.is_checking:
        yield "leaks between samples or positions, and custom backwards (need --check)"
    yield "whether the data is right and the model suits it"


def _of_checks(trace: TraceData) -> Iterator[str]:
    if not trace.checks:
        yield "--check found no step to test."
    if passed := [check.name for check in trace.checks if check.outcome == "passed"]:
        yield f"--check confirmed that {'; that '.join(passed)}."
    skipped: dict[str | None, list[str]] = {}
    for check in trace.checks:
        if check.outcome == "skipped":
            skipped.setdefault(check.reason, []).append(check.name)
    for reason, names in skipped.items():
        yield f"--check could not test that {', or that '.join(names)}, since {reason}."
