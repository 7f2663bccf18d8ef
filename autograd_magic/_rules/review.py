"""Applies the rules to each pass as it ends, and puts their findings in order."""

from collections.abc import Iterator
from dataclasses import replace

from .._analysis.paths import Paths
from .._model import Finding, Location
from .._model.evidence import failures as raised
from .._model.evidence.history import History, PassFacts
from . import custom, cuts, devices, freed, inplace, non_scalar, unreached, untrained
from .gradient_health import GradientHealth
from .growth import growth
from .indexing import slow_indexing
from .races import races
from .stale import stale

MAX_FINDINGS = 20
_SEVERITIES = ("error", "warning", "note")
# Causes before what they can cause.
_ORDER = (
    "shared-grad-race",
    "device-mismatch",
    "bad-custom-backward",
    "non-scalar-backward",
    "inplace-modified",
    "graph-freed",
    "graph-cut",
    "no-grad-param",
    "stale-grad",
    "exploding-grad",
    "nonfinite-forward",
    "nonfinite-grad",
    "vanishing-grad",
    "graph-growth",
    "slow-indexing",
)
_EFFECTS = {
    "shared-grad-race": ("stale-grad", "no-grad-param", "inplace-modified"),
    "inplace-modified": ("graph-growth",),
    "graph-freed": ("graph-growth",),
    "stale-grad": ("exploding-grad",),
}


def _explain(failure: raised.Failure, history: History) -> Finding:
    match failure:
        case raised.Overwritten():
            return inplace.overwritten(failure)
        case raised.ForbiddenWrite():
            return inplace.forbidden_write(failure)
        case raised.Freed():
            return freed.freed(failure)
        case raised.MixedDevices():
            return devices.mixed_devices(failure)
        case raised.RefusedGradient():
            return custom.refused_gradient(failure)
        case raised.NonScalar():
            return non_scalar.non_scalar(failure)
    assert isinstance(failure, raised.NoHistory)
    return cuts.no_history(failure, history)


class Review:
    """Keeps only what the findings need, so a pass can be dropped once it has been added."""

    def __init__(self) -> None:
        self._failures: dict[object, raised.Failure] = {}
        self._found: dict[object, Finding] = {}
        self._withheld: dict[object, custom.Withheld] = {}
        self.health = GradientHealth()
        self._completed = self._unfinished = 0

    def add_failure(self, failure: raised.Failure) -> None:
        key = type(failure), failure.location
        if key in self._failures or len(self._failures) < MAX_FINDINGS:
            self._failures[key] = failure

    def add_pass(self, facts: PassFacts) -> None:
        if facts.run.status != "completed":
            self._unfinished += 1
            self.health.add_failed(facts)
            return
        self._completed += facts.run.kind == "backward"
        paths = Paths(facts)
        self.health.add(facts, paths)
        for found in (cuts.constant_term(facts), *slow_indexing(facts, paths)):
            if found is not None:
                self._found.setdefault((found.kind, found.location), found)
        for refusal in custom.withheld_gradients(facts, paths):
            self._withheld.setdefault(refusal[:3], refusal)

    def findings(self, history: History, mute: frozenset[str]) -> list[Finding]:
        distinct: dict[tuple[str, Location | None], Finding] = {}
        for found in sorted(self._all(history), key=lambda f: _SEVERITIES.index(f.severity)):
            distinct.setdefault((found.kind, found.location), found)
        for kind, location in list(distinct):
            if kind == "graph-cut":
                distinct.pop(("no-grad-param", location), None)
        causes = {found.kind for found in distinct.values() if found.severity != "note"}
        effects = {effect for cause in causes for effect in _EFFECTS.get(cause, ())}
        if "stale-grad" in causes and self.health.follows_divergence:
            effects |= {"nonfinite-forward", "nonfinite-grad"}
        kept = [
            found
            for found in distinct.values()
            if found.kind not in mute and (found.kind not in effects or self._ended_cell(found))
        ]
        kept.sort(key=lambda f: (_SEVERITIES.index(f.severity), _ORDER.index(f.kind)))
        return kept[:MAX_FINDINGS]

    @staticmethod
    def _ended_cell(found: Finding) -> bool:
        return found.severity == "error" and not found.kind.startswith("nonfinite")

    def _all(self, history: History) -> Iterator[Finding]:
        for failure in self._failures.values():
            found = _explain(failure, history)
            was_caught = failure.error != history.error
            yield replace(found, severity="warning") if was_caught else found
        yield from races(history)
        non_leaves = [untrained.non_leaf(each, history) for each in history.non_leaves.values()]
        yield from filter(None, non_leaves)
        # What an unfinished pass or loop would have reached is unknown.
        was_stopped = (history.error or "").startswith(("KeyboardInterrupt", "TimeoutError"))
        if self._completed and not (self._unfinished or self._failures or was_stopped):
            yield from unreached.unreached(history, self._withheld.values())
            yield from untrained.wiped(history)
            yield from untrained.untrainable(history)
            if not any(non_leaves):
                yield from untrained.left_out(history)
        yield from self._found.values()
        yield from stale(history)
        yield from self.health.findings(history)
        if not any(non_leaves):
            yield from growth(history)
