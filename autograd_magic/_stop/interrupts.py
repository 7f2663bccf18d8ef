"""Turns SIGINT into a stop request, so that its exception comes only at a safe point."""

import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any, ClassVar

from .._process.interpreter import Stack, stack_from, thread_stack
from .._torch.compiled import never_compiled
from . import requests
from .guarded_pass import passes_of
from .prompts import Prompts
from .requests import StopRequest
from .safe_points import raise_if_safe
from .wakeup import Wakeup

_INSISTING_AFTER_SECONDS = 1.0
_DOUBLE_PRESS_SECONDS = 0.5
# Their handlers cancel a task at its next `await`, and so mean "stop" without raising.
_CANCELLING_MODULES = ("ipykernel", "asyncio.runners")


@dataclass(eq=False)
class Subscriber:
    """What the handler needs from each guard on the main thread."""

    make_request: Callable[[Callable[[str], BaseException]], StopRequest]
    defer: Callable[[StopRequest], None]
    prompts: Prompts


def keyboard_interrupt(message: str) -> BaseException:
    return KeyboardInterrupt(message) if message else KeyboardInterrupt()


def _with_message(error: BaseException) -> Callable[[str], BaseException]:
    def add_message(message: str) -> BaseException:
        if message:
            print(message, file=sys.stderr)
        return error

    return add_message


def _is_double_press(last: StopRequest | None) -> bool:
    """A second signal while the first one's exception is still on its way or being handled."""
    if last is None or last.delivered_at is None:
        return False
    if time.monotonic() - last.delivered_at > _DOUBLE_PRESS_SECONDS:
        return False
    return last.is_being_raised or last.is_being_handled()


def _is_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _owner_of(handler: object) -> "Interrupts | None":
    owner = getattr(handler, "__self__", None)
    return owner if isinstance(owner, Interrupts) else None


class Interrupts:
    """Lives on the main thread, the only one that may set a handler, while it has subscribers."""

    _live: ClassVar[list["Interrupts"]] = []
    """More than one if something replaced our handler before another guard opened."""

    @classmethod
    def current(cls) -> "Interrupts | None":
        live = list(cls._live)
        return next((one for one in live if one.has_handler), live[-1] if live else None)

    @classmethod
    def subscribe(cls, subscriber: Subscriber) -> "Interrupts | None":
        handler = signal.getsignal(signal.SIGINT)
        if not (_is_main_thread() and callable(handler)):
            return None
        if (owner := _owner_of(handler)) and owner in cls._live:
            owner._subscribers.append(subscriber)
            return owner
        interrupts = cls(subscriber, handler)
        cls._live.append(interrupts)
        signal.signal(signal.SIGINT, interrupts._on_signal)
        return interrupts

    @classmethod
    def unsubscribe(cls, subscriber: Subscriber) -> None:
        for interrupts in list(cls._live):
            if interrupts._subscribers == [subscriber]:
                interrupts.wakeup.close()
                interrupts._uninstall()
            elif subscriber in interrupts._subscribers:
                interrupts._subscribers.remove(subscriber)
        ended = _owner_of(signal.getsignal(signal.SIGINT))
        if ended and ended not in cls._live and _is_main_thread():
            signal.signal(signal.SIGINT, ended._previous)

    @classmethod
    def keep_subscribed(cls, subscriber: Subscriber) -> None:
        """Chains to a handler that the guarded code has set in place of ours. Not in a pass."""
        handler = signal.getsignal(signal.SIGINT)
        owner = _owner_of(handler)
        if (
            _is_main_thread()
            and callable(handler)
            and not (owner and subscriber in owner._subscribers)
        ):
            cls.unsubscribe(subscriber)
            cls.subscribe(subscriber)

    @classmethod
    def abandon_in_forked_child(cls) -> None:
        """The wakeup is left alone: its lock could be held by a thread that the child lacks."""
        for interrupts in reversed(list(cls._live)):
            interrupts._uninstall()

    def __init__(self, subscriber: Subscriber, previous: Any) -> None:
        self._subscribers = [subscriber]
        self.main_thread = threading.get_ident()
        self._is_nudged = False
        self._last: StopRequest | None = None
        self._last_but_one: StopRequest | None = None
        self._noting_press = threading.Lock()
        # Code that saved an earlier handler of ours may have put it back after its time.
        self._previous: Any = ended._previous if (ended := _owner_of(previous)) else previous
        home = getattr(getattr(self._previous, "func", self._previous), "__module__", None) or ""
        self._cancels = home.startswith(_CANCELLING_MODULES)
        self._means_stop = self._cancels or self._previous is signal.default_int_handler
        self.wakeup = Wakeup(self._on_wakeup)

    def _uninstall(self) -> None:
        """Off the main thread the handler has to stay, and passes each signal on."""
        if self.has_handler and _is_main_thread():
            signal.signal(signal.SIGINT, self._previous)
        self._live.remove(self)
        self._subscribers = []

    @property
    def has_handler(self) -> bool:
        return bool(signal.getsignal(signal.SIGINT) == self._on_signal)

    def nudge(self) -> None:
        """Makes the main thread run our handler, even out of a sleep."""
        if not self._is_nudged:
            self._is_nudged = True
            if hasattr(signal, "pthread_kill"):
                signal.pthread_kill(self.main_thread, signal.SIGINT)
            else:
                signal.raise_signal(signal.SIGINT)

    def _is_at_prompt(self, stack: Stack) -> bool:
        return any(last.prompts.is_open(self.main_thread, stack) for last in self._subscribers[-1:])

    def _on_wakeup(self) -> None:
        at_prompt = self._is_at_prompt(thread_stack(self.main_thread))
        is_ours = self._means_stop and self.has_handler and not at_prompt
        if is_ours and not self._is_nudged:
            self._pressed(keyboard_interrupt)

    def _pressed(self, make_error: Callable[[str], BaseException]) -> None:
        # A second signal can run the handler again in the middle of this. It is the same press.
        if self._noting_press.acquire(blocking=False):
            try:
                self._note_press(make_error)
            finally:
                self._noting_press.release()

    def _note_press(self, make_error: Callable[[str], BaseException]) -> None:
        request = requests.undelivered(self.main_thread)
        if request is None:
            if not _is_double_press(self._last):
                # The oldest, so that a stop is not over when a recording inside it ends.
                request = self._subscribers[0].make_request(make_error)
                self._last_but_one, self._last = self._last, request
            return
        # The user's interrupt outranks a timeout.
        request.make_error, request.make_error_outside_pass, request.task = make_error, None, None
        if time.monotonic() - request.made_at > _INSISTING_AFTER_SECONDS:
            request.is_forced = True

    def _merge_double_press(self) -> None:
        """An exception on its way cannot be seen from the finalizers that it sets off."""
        first, second = self._last_but_one, self._last
        if first and second and second.delivered_at is None and _is_double_press(first):
            second.count_as(first)

    @never_compiled
    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self.wakeup.poll()  # Or its byte would count as a second signal later.
        was_nudge, self._is_nudged = self._is_nudged, False
        stack = stack_from(frame)
        at_prompt = self._is_at_prompt(stack)
        if not was_nudge:
            is_idle_task = self._cancels and not passes_of(self.main_thread)
            if self.current() is not self or at_prompt:
                self._previous(number, frame)
                return
            self._receive(number, frame, is_ours=self._means_stop and not is_idle_task)
        self._merge_double_press()
        request = requests.undelivered(self.main_thread)
        if request is not None and not (at_prompt or request.is_being_raised):
            raise_if_safe(request, stack, lambda: self._subscribers[0].defer(request))

    def _receive(self, number: int, frame: FrameType | None, is_ours: bool) -> None:
        if not is_ours:
            try:
                self._previous(number, frame)  # The user's or asyncio's handler decides.
            except BaseException as error:
                self._pressed(_with_message(error))
        elif not (self.wakeup.is_armed and requests.undelivered(self.main_thread)):
            self._pressed(keyboard_interrupt)
