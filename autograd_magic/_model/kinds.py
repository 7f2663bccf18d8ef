"""The kinds of finding."""

from collections.abc import Iterable

KINDS = (
    "inplace-modified",
    "graph-freed",
    "graph-cut",
    "no-grad-param",
    "nonfinite-grad",
    "nonfinite-forward",
    "vanishing-grad",
    "exploding-grad",
    "stale-grad",
    "graph-growth",
    "device-mismatch",
    "bad-custom-backward",
    "shared-grad-race",
    "slow-indexing",
    "non-scalar-backward",
    "native-crash",
    "gil-held",
)


def checked_kinds(kinds: Iterable[str]) -> frozenset[str]:
    chosen = frozenset([kinds] if isinstance(kinds, str) else kinds)
    for kind in chosen - set(KINDS):
        raise ValueError(f"{kind!r} is no kind of finding. The kinds are {', '.join(KINDS)}.")
    return chosen
