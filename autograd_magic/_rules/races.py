"""`shared-grad-race`: threads that work on the same parameters at once."""

from collections.abc import Iterator

from .._model import Finding
from .._model.evidence.history import History, Race
from .wording import finding, line, listed

_OBJECTS = {"accumulates into": "them", "clears": "their gradients", "updates": "them"}


def _is_harmful(race: Race) -> bool:
    """Threads may sum their gradients for another to apply: only the order is then chance."""
    return race.used_by_contributor is not None or (race.overlapped and not race.updated_by_other)


def races(history: History) -> Iterator[Finding]:
    harmful = [race for race in history.races if _is_harmful(race)]
    if not history.races:
        return
    race = (harmful or history.races)[0]
    first, second, use = race.first, race.second, race.used_by_contributor
    location = second.location
    leaves = list({each.leaf: None for each in harmful or history.races})
    message = (
        f"Thread {first.thread} computes gradients for {listed(leaves)} "
        f"({line(first.location, location)}) while thread {second.thread} {second.verb} "
        f"{_OBJECTS[second.verb]} here. A parameter has one .grad for all threads, so "
    )
    message += (
        "the result depends on their timing." if harmful else "it gets the sum, in any order."
    )
    related = [(f"thread {first.thread} accumulates", first.location)]
    if use is not None:
        related.append((f"thread {use.thread} {use.verb}", use.location))
    yield finding(
        "shared-grad-race",
        "warning" if harmful else "note",
        location,
        message,
        "Use torch.autograd.grad() in each thread, give each its own copy of the model, or hold "
        "one lock from zero_grad() until after the update.",
        related,
    )
