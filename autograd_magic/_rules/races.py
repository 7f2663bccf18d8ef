"""`shared-grad-race`: threads that work on the same parameters at once."""

from collections.abc import Iterator

from .._model.evidence.history import History, Race
from .._model.evidence.topics import Topic
from .registry import Rank, Rule, anywhere, declare
from .wording import Draft, line, listed

KIND = declare(
    "shared-grad-race",
    Rank.THREADS,
    dict.fromkeys(["stale-grad", "no-grad-param", "inplace-modified", "double-step"], anywhere),
)

_OBJECTS = {"accumulates into": "them", "clears": "their gradients", "updates": "them"}


class Races(Rule):
    kinds = (KIND,)
    needs = Topic.RACES, Topic.LEAVES

    marks_passes = True

    def findings(self, history: History) -> Iterator[Draft]:
        # Threads may sum their gradients for another to apply: only the order is then chance.
        harmful = [
            race
            for race in history.races
            if race.used_by_contributor or (race.overlapped and not race.updated_by_other)
        ]
        if history.races:
            yield _draft(harmful or history.races, bool(harmful))


def _draft(races: list[Race], is_harmful: bool) -> Draft:
    first, second, use = races[0].first, races[0].second, races[0].used_by_contributor
    so = "the result depends on their timing" if is_harmful else "it gets the sum, in any order"
    related = [(f"thread {first.thread} accumulates", first.location)]
    if use is not None:
        related.append((f"thread {use.thread} {use.verb}", use.location))
    return Draft(
        KIND,
        "warning" if is_harmful else "note",
        second.location,
        lambda: (
            f"Thread {first.thread} computes gradients for "
            f"{listed(list({race.leaf: None for race in races}))} "
            f"({line(first.location, second.location)}) while thread {second.thread} {second.verb} "
            f"{_OBJECTS[second.verb]} here. A parameter has one .grad for all threads, so {so}."
        ),
        "Use torch.autograd.grad() in each thread, give each its own copy of the model, or hold "
        "one lock from zero_grad() until after the update.",
        related,
    )
