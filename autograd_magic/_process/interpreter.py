"""Looks at other threads' Python state without risking a crash or a deadlock.

Up to Python 3.11 any allocation can start a collection, whose finalizers can give up the GIL. In
`sys._current_frames()` that deadlocks on the list of threads. In `frame.f_back` it lets the other
thread return from the very frame that is being read, which is a segmentation fault.
"""

import gc
import os
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

Result = TypeVar("Result")
Stack = list[FrameType]
"""Innermost frame first. Never follow `f_back` from a frame of a thread that is running."""


class _CollectionPause:
    """Turns the garbage collector off for as long as any thread needs that."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: set[object] = set()
        self._threshold = 0
        """To go back to. `gc.disable()` is not used, as ours could not be told from the user's."""

    def hold(self, holder: object) -> None:
        with self._lock:
            self._holders.add(holder)
            if threshold := gc.get_threshold()[0]:
                self._threshold = threshold
                gc.set_threshold(0)

    def release(self, holder: object) -> None:
        with self._lock:
            self._holders.discard(holder)
            # Read once: a signal's handler can hold and release in the middle of this.
            if (threshold := self._threshold) and not self._holders:
                gc.set_threshold(gc.get_threshold()[0] or threshold)
                self._threshold = 0

    def end_in_forked_child(self) -> None:
        self._lock, self._holders = threading.RLock(), set()
        self.release(None)


_pause = _CollectionPause()


def without_collections(work: Callable[[], Result]) -> Result:
    """Calls `work` with the garbage collector off.

    Not a context manager, whose `__exit__` a signal's handler could keep from running.
    """
    holder = object()
    try:
        _pause.hold(holder)
        result = work()
        _pause.release(holder)
    except BaseException:
        _pause.release(holder)
        raise
    return result


def stack_from(frame: FrameType | None) -> Stack:
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = frame.f_back
    return stack


def thread_idents() -> set[int]:
    return without_collections(lambda: set(sys._current_frames()))


def thread_stack(thread: int) -> Stack:
    return without_collections(lambda: stack_from(sys._current_frames().get(thread)))


def thread_stacks() -> dict[int, Stack]:
    """The stack of every thread but this one, whose frames would hold on to the result."""

    def walk() -> dict[int, Stack]:
        frames = sys._current_frames()
        del frames[threading.get_ident()]
        return {thread: stack_from(frame) for thread, frame in frames.items()}

    return without_collections(walk)


def exception_being_handled(thread: int) -> BaseException | None:
    state: Any = without_collections(sys._current_exceptions).get(thread)
    handled: BaseException | None = state[1] if isinstance(state, tuple) else state
    return handled


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pause.end_in_forked_child)
