"""Counts the values of a column, which holds a few objects very many times over."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import TypeVar

Value = TypeVar("Value", bound=Hashable)


def tally(column: Sequence[Value]) -> Counter[Value]:
    """As `Counter(column)`, but hashes each object once: a dataclass's hash is slow."""
    objects = dict(zip(map(id, column), column, strict=True))
    counts: Counter[Value] = Counter()
    for identity, count in Counter(map(id, column)).items():
        counts[objects[identity]] += count
    return counts
