"""Tells which threads a recording saw only part of, so that what is missing is not blamed."""

from concurrent.futures import thread as pools
from threading import get_ident

from .._process.interpreter import thread_stacks
from .context import ThreadState
from .leaves import LeafState

_ENOUGH_PASSES = 2
"""Between two of them lies a whole step."""


def _busy_threads() -> set[int]:
    """The others that are in Python code, apart from a pool's workers that wait for a task."""
    waiting = pools._worker.__code__
    return {ident for ident, stack in thread_stacks().items() if stack[0].f_code is not waiting}


class Bystanders:
    """Threads that were at work when the recording began, or still are when it ends."""

    def __init__(self) -> None:
        self._own = get_ident()
        self._at_start = _busy_threads()
        self._at_end: set[int] = set()

    def recording_ends(self) -> None:
        self._at_end = _busy_threads() - {self._own}

    def is_cut_off(self, thread: ThreadState) -> bool:
        return thread.ident in self._at_end

    def is_partly_seen(self, thread: ThreadState) -> bool:
        return thread.ident in self._at_start or thread.ident in self._at_end

    def is_in_doubt(self, state: LeafState) -> bool:
        """Whether we may have missed its gradient or its update only by looking too briefly."""
        finder, passes_before = state.met
        if self.is_partly_seen(finder) and finder.passes - passes_before < _ENOUGH_PASSES:
            return True
        return any(self.is_cut_off(x) and x.passes < _ENOUGH_PASSES for x in list(state.used_ns))
