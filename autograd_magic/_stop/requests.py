"""A wish to stop, from the moment that it is made until the user's code has its exception."""

import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

from .._process.interpreter import exception_being_handled, stack_from, thread_stack
from .._torch.patches import Patch, Patches
from .._torch.scalers import OpenScalers
from .._torch.updates import forget_unfinished_searches
from . import messages
from .tasks import TimedTask

pending: list["StopRequest"] = []
"""Every node looks at this list, so it is empty unless a stop is under way."""
scalers = OpenScalers()
_MAX_CONTEXT_DEPTH = 8
_removing = threading.RLock()


class PassStopped(BaseException):
    """Carries a stop through the engine, to be turned into the user's exception at its end."""


class Overdue(BaseException):
    """Carries a timeout to the end of its block, where it becomes a `TimeoutError`.

    That is an `OSError`, which libraries catch and ignore: `Process.join` would simply return.
    """


@dataclass(eq=False)
class StopRequest:
    make_error: Callable[[str], BaseException]
    """Builds the exception from our message about what happened."""
    target: int
    """The thread that runs the cell."""
    others: set[int]
    """Other threads, whose passes are stopped too."""
    make_error_outside_pass: Callable[[str], BaseException] | None = None
    task: TimedTask | None = None
    """For a timeout, the asyncio task in which alone it may be raised outside a pass."""
    made_at: float = field(default_factory=time.monotonic)
    is_forced: bool = False
    needs_nudge: bool = False
    """The target was not at a safe point, and nothing will tell us when it reaches one."""
    is_announced: bool = False
    waited_for: str | None = None
    waiting_message: str | None = None
    from_other_threads: list[str] = field(default_factory=list)
    """What happened to passes on other threads."""
    is_being_raised: bool = False
    delivered_at: float | None = None
    error_id: int | None = None
    """Only the id, since the exception's traceback holds the user's tensors."""
    error_type: type[BaseException] | None = None
    """A later exception can be given the same id."""

    def applies_to(self, caller: int) -> bool:
        if caller == self.target:
            return self.delivered_at is None
        return caller in self.others and (self.delivered_at is None or self._awaits_others())

    def _awaits_others(self) -> bool:
        """The exception is held up, by the end of a `with pool:` for instance."""
        is_joining = any(frame.f_code.co_name == "join" for frame in thread_stack(self.target))
        return is_joining and self.is_being_handled()

    def has_raised(self, error: BaseException | None) -> bool:
        return id(error) == self.error_id and type(error) is self.error_type

    def is_being_handled(self) -> bool:
        handled = exception_being_handled(self.target)
        for _ in range(_MAX_CONTEXT_DEPTH):  # The handler may be handling another one of its own.
            if handled is None or self.has_raised(handled):
                break
            handled = handled.__context__
        return self.has_raised(handled)

    def count_as(self, other: "StopRequest") -> None:
        self.error_id, self.error_type = other.error_id, other.error_type
        self.delivered_at = other.delivered_at

    def take_error(self, message: str, *, in_pass: bool = False) -> BaseException:
        make = self.make_error if in_pass else self.make_error_outside_pass or self.make_error
        error = make(messages.for_one_rank(messages.joined(message, *self.from_other_threads)))
        self.error_id, self.error_type = id(error), type(error)
        self.delivered_at = time.monotonic()
        return error

    def take_if_undelivered(self) -> bool:
        """For a stop that reaches its code as something else than our exception."""
        is_undelivered = self.delivered_at is None
        if is_undelivered:
            self.take_error("")
        return is_undelivered

    def is_for_another_task(self) -> bool:
        return self.task is not None and self.task.is_awaiting()

    def deliver(self, message: str, *, in_pass: bool = False) -> NoReturn:
        """Raises the exception on the target thread, in the middle of the user's code."""
        self.is_being_raised = True
        try:
            message = messages.joined(message, prepare_for_rerun())
            raise self.take_error(message, in_pass=in_pass) from None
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


def catch_swallowed_stops(patches: Patches, defer: Callable[[StopRequest], None]) -> None:
    """Python discards an exception that lands in a `__del__` or a weak reference's callback."""
    report = sys.unraisablehook

    def on_unraisable(unraisable: Any) -> None:
        for request in list(pending):
            if request.has_raised(unraisable.exc_value):
                request.delivered_at = request.error_id = None
                defer(request)
                return
        report(unraisable)

    patches.set(Patch.SWALLOWED_STOPS, on_unraisable)


def prepare_for_rerun() -> str:
    """On a thread that is about to get a stop's exception. Returns what to tell the user."""
    try:
        was_reset = forget_unfinished_searches(stack_from(sys._getframe(1)))
        ended = messages.scalers_ended(scalers.end_steps())
    except Exception as error:
        return (
            f"The optimizer or scaler may be in the middle of a step ({error!r}): make a new one."
        )
    return messages.joined(messages.LBFGS_RESET if was_reset else "", ended)
