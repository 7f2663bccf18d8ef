"""A timeout that runs out while its block awaits. No exception can be raised there from outside."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class TimedTask:
    """The asyncio task that a block with a timeout runs in."""

    def __init__(self, task: "asyncio.Task[object]") -> None:
        self._task = task
        self._cancellations = 0
        self._is_over = False

    @classmethod
    def current(cls) -> "TimedTask | None":
        try:
            task = asyncio.current_task()
        except RuntimeError:  # No loop is running.
            return None
        return None if task is None else cls(task)

    def is_awaiting(self) -> bool:
        return asyncio.current_task(self._task.get_loop()) is not self._task

    def cancel_soon(self, is_still_wanted: Callable[[], bool]) -> None:
        """From any thread."""

        def cancel() -> None:
            if not self._is_over and is_still_wanted():
                self._cancellations += self._task.cancel()

        with suppress(RuntimeError):  # Its loop has closed.
            self._task.get_loop().call_soon_threadsafe(cancel)

    def end(self, error: BaseException | None) -> bool:
        """At the end of the block. Returns whether `error` is a cancellation of ours."""
        self._is_over = True
        for _ in range(self._cancellations):
            getattr(self._task, "uncancel", int)()  # Python 3.10 does not count them.
        return self._cancellations > 0 and isinstance(error, asyncio.CancelledError)
