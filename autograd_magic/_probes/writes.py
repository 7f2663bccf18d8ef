"""Remembers the lines that wrote to each storage in place."""

import math
from dataclasses import dataclass

from torch import Tensor

from .._model.evidence.failures import Write
from .._runtime.sites import SeenModule
from .._torch.facts_tensors import address, base_of, is_readable, version

_MAX_STORAGES = 10_000
_MAX_RUNS = 24


@dataclass
class _Run:
    """Successive writes of one kind, and the versions that they left."""

    write: Write
    first: int
    last: int
    elements: int | None
    """Of the tensor written to, or of the one that it is a view of."""


def _elements(tensor: Tensor) -> int | None:
    base = base_of(tensor)
    whole = tensor if base is None else base
    return whole.numel() if is_readable(whole) else None


class Writes:
    def __init__(self) -> None:
        self.modules: dict[str | None, SeenModule] = {}
        """By the path that writes give for them."""
        self._runs: dict[int | None, list[_Run]] = {}

    def note(self, tensor: Tensor, write: Write) -> None:
        now, key = version(tensor), address(tensor)
        if now is None or key is None:
            return
        runs = self._runs.pop(key, [])
        if runs and now <= runs[-1].last:
            runs = [] if now < runs[-1].last else runs[:-1]  # Perhaps another tensor's memory.
        if runs and runs[-1].write == write:
            runs[-1].last = now
        else:
            runs.append(_Run(write, now, now, _elements(tensor)))
            if len(runs) > _MAX_RUNS:
                del runs[_MAX_RUNS // 2]
        self._runs[key] = runs  # The latest is last.
        if len(self._runs) > _MAX_STORAGES:
            self._runs = dict(list(self._runs.copy().items())[_MAX_STORAGES // 2 :])

    def first_after(self, key: int | None, expected: int, now: int) -> Write | None:
        runs = self._runs.get(key)
        if not runs or runs[-1].last != now:
            return None
        return next(run.write for run in runs if run.last > expected)

    def only_fitting(self, shape: tuple[int, ...], expected: int, now: int) -> Write | None:
        """For a node that does not show what it saved: the write that fits, if one line does."""
        fitting = [
            (runs[-1].elements, write)
            for key, runs in self._runs.copy().items()
            if (write := self.first_after(key, expected, now))
        ]
        writes = [w for its, w in fitting if its == math.prod(shape)] or [w for _, w in fitting]
        if len({write.location for write in writes}) != 1:
            return None
        is_one_module = len({write.module for write in writes}) == 1
        return writes[-1] if is_one_module else writes[-1]._replace(module=None)
