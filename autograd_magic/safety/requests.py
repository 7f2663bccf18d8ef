"""A wish to stop, from the moment that it is made until the user's code has its exception."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .undo import SharedSnapshots

pending: list["StopRequest"] = []
"""Every node looks at this list, so it is empty unless a stop is under way."""
_MAX_CONTEXT_DEPTH = 8
_removing = threading.RLock()


class PassStopped(BaseException):
    """Carries a stop through the engine, to be turned into the user's exception at its end."""


@dataclass(eq=False)
class StopRequest:
    make_error: Callable[[str], BaseException]
    """Builds the exception from our account of what happened."""
    target: int
    """The thread that runs the cell."""
    others: set[int]
    """Other threads, each of which has its current or next pass stopped too."""
    made_at: float = field(default_factory=time.monotonic)
    is_forced: bool = False
    needs_nudge: bool = False
    """The target was not at a safe point, and nothing will tell us when it reaches one."""
    is_announced: bool = False
    waited_for: str | None = None
    accounts: list[str] = field(default_factory=list)
    """What happened to passes on other threads."""
    snapshots: SharedSnapshots = field(default_factory=dict)
    is_being_raised: bool = False
    delivered_at: float | None = None
    error_id: int | None = None
    """Only the id, since the exception's traceback holds the user's tensors."""

    def applies_to(self, caller: int) -> bool:
        if caller == self.target:
            return self.delivered_at is None
        return caller in self.others and (self.delivered_at is None or self.is_being_handled())

    def is_being_handled(self) -> bool:
        """True while the target is in a `finally`, say waiting for a pool's threads."""
        state: Any = sys._current_exceptions().get(self.target)
        handled = state[1] if isinstance(state, tuple) else state
        for _ in range(_MAX_CONTEXT_DEPTH):  # The handler may be handling another one of its own.
            if handled is None or id(handled) == self.error_id:
                break
            handled = handled.__context__
        return id(handled) == self.error_id

    def take_error(self, account: str) -> BaseException:
        error = self.make_error(" ".join(filter(None, [account, *self.accounts])))
        self.error_id, self.delivered_at = id(error), time.monotonic()
        return error

    def deliver(self, account: str) -> NoReturn:
        """Raises the exception on the target thread."""
        self.is_being_raised = True
        try:
            raise self.take_error(account) from None  # Not "while handling" our PassStopped.
        finally:
            self.is_being_raised = False


def undelivered(target: int) -> StopRequest | None:
    return next((r for r in list(pending) if r.target == target and r.delivered_at is None), None)


def applying_to(caller: int) -> StopRequest | None:
    return next((request for request in list(pending) if request.applies_to(caller)), None)


def forget(request: StopRequest) -> None:
    with _removing:
        if request in pending:
            pending.remove(request)
    request.snapshots = {}
