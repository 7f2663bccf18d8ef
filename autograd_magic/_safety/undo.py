"""The log from which a stopped pass's gradients are put back."""

import itertools
import threading
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from .._engine.distributed import why_pass_cannot_be_undone
from .._engine.gradients import GradientSnapshot, has_tensor_hooks

SharedSnapshots = dict[int, tuple[int, GradientSnapshot]]
"""By the owner's id, each with its place in the order in which all snapshots were taken."""

_order = itertools.count()


@dataclass(frozen=True)
class Rollback:
    parameters: int
    retained: int
    failed: int
    updated_weights: int
    had_hooks: bool
    is_beyond_reach: bool
    """Gradients were also written where the log does not see."""


class UndoLog:
    """One for a pass and all that are nested in it."""

    _turn: ClassVar = threading.RLock()
    """Passes on several threads can share a gradient. Were one to overtake another in the middle
    of saving or restoring it, the oldest snapshot would not be the one that ends up there."""

    def __init__(self, may_copy: bool) -> None:
        self._may_copy = may_copy
        self._snapshots: SharedSnapshots = {}
        self._retained: set[int] = set()
        self._reached: set[int] = set()
        self.gap: str | None = None
        """Why the pass can no longer be undone."""
        self._is_beyond_reach = False

    def note_pass(self, leaves: Collection[Tensor]) -> None:
        if reason := why_pass_cannot_be_undone(leaves):
            self.gap, self._is_beyond_reach = reason, True

    def _take(self, owner: Tensor) -> GradientSnapshot | None:
        if id(owner) in self._snapshots:
            return None
        snapshot = GradientSnapshot.of(owner)
        self._snapshots[id(owner)] = next(_order), snapshot
        return snapshot

    def covers(self, owner: Tensor) -> bool:
        return id(owner) in self._snapshots

    def note_retained(self, tensor: Tensor) -> None:
        """The engine replaces a retained gradient instead of adding to it, so it needs no copy."""
        with self._turn:
            self._take(tensor)
        self._retained.add(id(tensor))

    def note_leaf(self, leaf: Tensor, in_place: bool, early: bool = False) -> None:
        """`early` is a precaution: the engine may yet be stopped before it reaches the leaf."""
        if early and not self._may_copy:
            return
        with self._turn:
            snapshot = self._take(leaf)
            if not early:
                self._reached.add(id(leaf))
            if snapshot and snapshot.gradient is not None and in_place and not self.gap:
                self._keep_values(snapshot)

    def _keep_values(self, snapshot: GradientSnapshot) -> None:
        if not self._may_copy:
            self.gap = "the undo copy is switched off"
            return
        try:
            snapshot.keep_values()
        except (RuntimeError, MemoryError):
            self.gap = "there was no memory for the undo copy"
            for _, earlier in list(self._snapshots.values()):
                earlier.copy = None

    def roll_back(self, shared: SharedSnapshots) -> Rollback:
        """Passes stopped together may share leaves, which then go back to the oldest snapshot."""
        failed = 0
        written = {
            key: entry
            for key, entry in self._snapshots.items()
            if key in self._reached or key in self._retained or entry[1].has_changed()
        }
        newest_first = sorted(written.items(), key=lambda item: -item[1][0])
        for key, entry in newest_first:
            try:
                with self._turn:
                    shared[key] = min(entry, shared.get(key, entry), key=lambda taken: taken[0])
                    failed += not shared[key][1].restore()
            except RuntimeError:
                failed += 1
        leaves = [s for key, (_, s) in written.items() if key not in self._retained]
        return Rollback(
            parameters=len(leaves),
            retained=len(self._retained),
            failed=failed,
            updated_weights=sum(snapshot.owner_was_updated() for snapshot in leaves),
            had_hooks=any(has_tensor_hooks(snapshot.owner) for snapshot in leaves),
            is_beyond_reach=self._is_beyond_reach,
        )

    def clear(self) -> None:
        self._snapshots = {}

    @classmethod
    def reset_in_forked_child(cls) -> None:
        cls._turn = threading.RLock()
