"""Changes one value, or the structure, of a parsed trace file at random."""

import copy
import math

from tests.support.names import ODD_NAMES

_INTEGERS = [0, 1, 2, -1, 7, 2**31, 2**53 + 1, 2**63 - 1, -(2**63), 2**64, 10**400]
_FLOATS = [0.0, -0.0, 0.5, -1.0, 5e-324, 1e-149, 1e149, 1.7976931348623157e308, math.nan, math.inf]
_WORDS = """nan inf -inf completed failed interrupted crashed grad optimizer forward note cuda:0
sim:1 torch::autograd::AccumulateGrad ToCopyBackward0 ViewBackward0 model.0.1 ReLU unknown"""
_TEXTS = [*_WORDS.split(), "autograd device", "reentrant pool", *ODD_NAMES]
_ANY = [None, True, False, [], {}, [[]], [None], [0, 0], {"__proto__": [1]}, 0, 0.5, "nan", "x"]


def _places(value):
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


def _like(value, random):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return random.choice([random.choice(_INTEGERS), random.randrange(8), value + 1, -value])
    if isinstance(value, float):
        return random.choice(_FLOATS)
    if isinstance(value, str):
        return random.choice(_TEXTS)
    if isinstance(value, list) and value:
        return random.choice(
            [
                random.sample(value, len(value)),
                [random.choice(value)] * len(value),
                [None] * len(value),
                [_like(item, random) for item in value],
                value + value[:20],
                value[1:],
                [],
            ]
        )
    if isinstance(value, dict) and value:
        return {**value, random.choice(_TEXTS): random.choice(list(value.values()))}
    return random.choice(_ANY + _INTEGERS)


def _resize_columns(document, random):
    """All of a table's columns at once, since any one alone is refused."""
    table = random.choice(document["passes"])[random.choice(["nodes", "edges"])]
    count = len(next(iter(table.values())))
    rows = [*range(count), *range(count)[:8]] if random.random() < 0.6 else range(count // 2)
    for name, column in table.items():
        if isinstance(column, list) and len(column) == count:
            table[name] = [column[at] for at in rows]


def mutated(document, random):
    """`document` must be one that loads, and is left as it is."""
    document = copy.deepcopy(document)
    places = list(_places(document))
    (holder, key), chance = random.choice(places), random.random()
    if chance < 0.04 and document["passes"]:
        _resize_columns(document, random)
    elif chance < 0.08:
        del holder[key]
    elif chance < 0.16:
        other, other_key = random.choice(places)
        holder[key] = copy.deepcopy(other[other_key])
    elif chance < 0.3:
        holder[key] = random.choice([None, copy.deepcopy(random.choice(_ANY))])
    else:
        holder[key] = copy.deepcopy(_like(holder[key], random))
    return document
