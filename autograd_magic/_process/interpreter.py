"""Looks at other threads' Python state without risking a deadlock."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


@contextmanager
def without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


# Up to Python 3.11 these calls can start a collection while they hold the lock on the list of
# threads, which freeing a `threading.local` then waits for, for ever.


def thread_frames() -> dict[int, FrameType]:
    with without_collections():
        return sys._current_frames()


def exception_being_handled(thread: int) -> BaseException | None:
    with without_collections():
        state: Any = sys._current_exceptions().get(thread)
    handled: BaseException | None = state[1] if isinstance(state, tuple) else state
    return handled
