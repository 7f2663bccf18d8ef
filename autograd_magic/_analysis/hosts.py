"""Hangs views, copies and parameters on the op that they belong to."""

from functools import cache

from .._model import Pass
from .ops import LEAF, is_view_or_copy
from .order import neighbours


def find_hosts(run: Pass, order: list[int]) -> list[int]:
    """For each node, the op that stands for it in a picture. An op stands for itself."""
    columns = run.columns
    names, modules, lines = columns.name, columns.module, columns.location
    senders, receivers = neighbours(run)
    position = {index: at for at, index in enumerate(order)}
    hosts = list(range(len(names)))
    in_sight = {*run.roots, run.stopped_at}
    device_of = cache(lambda index: run.nodes[index].device)

    def likeness(index: int, other: int) -> tuple[bool, bool]:
        return modules[index] == modules[other], lines[index] == lines[other]

    def crosses_devices(index: int) -> bool:
        ends = [index, *receivers[index]]
        return "Copy" in names[index] and len({device_of(end) for end in ends}) > 1

    for index in order:
        if index in in_sight or not senders[index]:
            continue
        if names[index] == LEAF:
            hosts[index] = max(
                senders[index], key=lambda other: (likeness(index, other), position[other])
            )
        elif is_view_or_copy(names[index]) and not crosses_devices(index):
            # Only a sole sender or receiver will do: merging with another could close a cycle.
            sole = [side[0] for side in (senders[index], receivers[index]) if len(side) == 1]
            free = [other for other in sole if hosts[other] != index and names[other] != LEAF]
            hosts[index] = max(free, key=lambda other: likeness(index, other), default=index)
    return _followed_to_the_end(hosts)


def _followed_to_the_end(hosts: list[int]) -> list[int]:
    for start in range(len(hosts)):
        path, at = set(), start
        while hosts[at] != at and at not in path:
            path.add(at)
            at = hosts[at]
        for index in path:
            hosts[index] = at
    return hosts
