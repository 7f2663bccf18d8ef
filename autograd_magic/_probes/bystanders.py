"""Tells which threads a recording saw only part of, so that what is missing is not blamed."""

from concurrent.futures import thread as pools
from threading import get_ident
from types import FrameType

from .._model.evidence.topics import Topic
from .._process.interpreter import thread_stacks
from .inspector import OpInspector
from .probe import Context, Probe
from .tags import LeafState
from .threads import ThreadState

_ENOUGH_ITERATIONS = 2
"""Between two of them lies a whole iteration."""


def _busy_threads() -> set[int]:
    """The others that are in Python code, apart from a pool's workers that wait for a task."""
    waiting = pools._worker.__code__
    return {ident for ident, stack in thread_stacks().items() if stack[0].f_code is not waiting}


class Bystanders(Probe):
    """Threads that were at work when the recording began, or still are when it ends."""

    provides = Topic.OTHER_THREADS
    needs = (Topic.OPS,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._own = get_ident()
        self._at_start = _busy_threads()
        self._at_end: set[int] = set()

    def last_look(self, frame: FrameType) -> None:
        self._at_end = _busy_threads() - {self._own}
        states = self._context.probe(OpInspector).leaves.states
        self._context.history.leaves = [x.evidence for x in states if not self._is_in_doubt(x)]

    def is_cut_off(self, thread: ThreadState) -> bool:
        return thread.ident in self._at_end

    def _is_in_doubt(self, state: LeafState) -> bool:
        """Whether we may have missed its gradient or its update only by looking too briefly."""
        finder, before = state.met
        is_partly_seen = finder.ident in self._at_start or self.is_cut_off(finder)
        if is_partly_seen and finder.iterations - before < _ENOUGH_ITERATIONS:
            return True
        return any(
            self.is_cut_off(x) and x.iterations < _ENOUGH_ITERATIONS for x in list(state.used_ns)
        )
