"""Remembers the site at which each node was made."""

import sys
import weakref
from collections import Counter
from typing import Any

from .._engine.creation import next_sequence_number, nodes_made
from .._engine.deep_graphs import SAFE_DEPTH, make_safe_to_free
from .._engine.graph import Graph, RawNode, is_custom
from .native_callers import NativeCallers
from .sites import NOWHERE, Site

MAX_REMEMBERED_NODES = 4_000_000


class SequenceLog:
    """The sites of one thread's nodes, by sequence number."""

    def __init__(self, native_callers: NativeCallers) -> None:
        self._native_callers = native_callers
        # One attribute, so that another thread never sees a trimmed list with the old start.
        self._window: tuple[int, list[Site]] = next_sequence_number(), []

    def note(self, first: int, end: int, site: Site, result: object) -> None:
        start, sites = self._window
        missing = end - start - len(sites)
        if missing == 1 and first < end:
            sites.append(site)
        elif missing > 0:
            made = min(end - first, missing)
            sites += [NOWHERE] * (missing - made) + [site] * made
        if len(sites) > MAX_REMEMBERED_NODES:
            dropped = len(sites) // 2
            self._window = start + dropped, sites[dropped:]
        self._native_callers.op_made(first, end, result)

    def note_custom(self, node: RawNode, number: int, site: Site) -> None:
        self.note(number, number + 1, site, None)

    def sites_of(self, numbers: list[int]) -> list[Site]:
        start, sites = self._window
        end = start + len(sites)
        return [sites[number - start] if start <= number < end else NOWHERE for number in numbers]


class NodeTags:
    """The sites of nodes made on further threads, by identity.

    Every thread counts its nodes from zero, so only one thread can go by sequence numbers. A
    node takes no weak reference; its `metadata` dictionary stands for it without holding it.
    """

    def __init__(self, native_callers: NativeCallers) -> None:
        self._native_callers = native_callers
        self._built_in: dict[int, tuple[dict[Any, Any], Site]] = {}
        self._custom: weakref.WeakKeyDictionary[RawNode, Site] = weakref.WeakKeyDictionary()
        self._prune_at = SAFE_DEPTH

    def __bool__(self) -> bool:
        return bool(self._built_in or self._custom)

    def note(self, first: int, end: int, site: Site, result: object) -> None:
        for node in nodes_made(result, first, end):
            if not is_custom(node):
                self._built_in.setdefault(id(node.metadata), (node.metadata, site))
            if self._prune_at > SAFE_DEPTH:  # So many nodes were alive at once that it may be deep.
                make_safe_to_free(node)
        if len(self._built_in) > self._prune_at:
            self._forget_dead_nodes()
        self._native_callers.op_made(first, end, result)

    def note_custom(self, node: RawNode, number: int, site: Site) -> None:
        self._custom[node] = site

    def clear(self) -> None:
        self._built_in.clear()

    def site_of(self, node: RawNode) -> Site | None:
        if is_custom(node):
            return self._custom.get(node)
        tag = self._built_in.get(id(node.metadata))
        return tag and tag[1]

    def _forget_dead_nodes(self) -> None:
        orphan: tuple[dict[Any, Any]] = ({},)
        held_only_here = sys.getrefcount(orphan[0])
        for key, tag in list(self._built_in.items()):
            if sys.getrefcount(tag[0]) == held_only_here:
                self._built_in.pop(key, None)
        self._prune_at = max(SAFE_DEPTH, 2 * len(self._built_in))


class Origins:
    """Made on the thread that begins recording, whose nodes are the cheapest to follow."""

    def __init__(self, native_callers: NativeCallers) -> None:
        self.first_thread = SequenceLog(native_callers)
        self.other_threads = NodeTags(native_callers)

    def sites_of(self, graph: Graph) -> list[Site]:
        numbers = graph.sequence_numbers
        sites = self.first_thread.sites_of(numbers)
        tags = [self.other_threads.site_of(n) for n in graph.nodes] if self.other_threads else []
        if len(set(numbers)) + max(len(graph.leaves) - 1, 0) < len(numbers):
            # Two untagged nodes with one number: one is from a thread that we did not see.
            untagged = [n for index, n in enumerate(numbers) if not (tags and tags[index])]
            claims = Counter(untagged)
            sites = [NOWHERE if claims[n] > 1 else s for n, s in zip(numbers, sites, strict=True)]
        return [tag or site for tag, site in zip(tags, sites, strict=True)] if tags else sites
