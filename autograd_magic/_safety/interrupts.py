"""Turns SIGINT into a stop request, so that its exception comes only at a safe point."""

import signal
import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._engine.compiled import never_compiled
from .._engine.patches import Patches
from .._process.interpreter import thread_frames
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

MakeRequest = Callable[[Callable[[str], BaseException]], StopRequest]


def keyboard_interrupt(account: str) -> BaseException:
    return KeyboardInterrupt(account) if account else KeyboardInterrupt()


def _with_account(error: BaseException) -> Callable[[str], BaseException]:
    def add_account(account: str) -> BaseException:
        if account:
            print(account, file=sys.stderr)
        return error

    return add_account


def _is_double_press(last: StopRequest | None) -> bool:
    """A second signal while the first one's exception is still on its way or being handled."""
    if last is None or last.delivered_at is None:
        return False
    if time.monotonic() - last.delivered_at > _DOUBLE_PRESS_SECONDS:
        return False
    return last.is_being_raised or last.is_being_handled()


class Interrupts:
    """Lives on the main thread, the only one that may set a handler."""

    current: "Interrupts | None" = None

    @classmethod
    def install(
        cls, make_request: MakeRequest, defer: Callable[[StopRequest], None], prompts: Prompts
    ) -> "Interrupts | None":
        is_main = threading.get_ident() == threading.main_thread().ident
        if not is_main or cls.current or not callable(signal.getsignal(signal.SIGINT)):
            return None
        cls.current = cls(make_request, defer, prompts)
        return cls.current

    def __init__(
        self, make_request: MakeRequest, defer: Callable[[StopRequest], None], prompts: Prompts
    ) -> None:
        self._make_request, self._defer, self._prompts = make_request, defer, prompts
        self.main_thread = threading.get_ident()
        self._is_nudged = False
        self._last: StopRequest | None = None
        self._last_but_one: StopRequest | None = None
        self._noting_press = threading.Lock()
        self._patches = Patches()
        self._previous: Any = signal.getsignal(signal.SIGINT)
        home = getattr(getattr(self._previous, "func", self._previous), "__module__", None) or ""
        self._cancels = home.startswith(_CANCELLING_MODULES)
        self._means_stop = self._cancels or self._previous is signal.default_int_handler
        self.wakeup = Wakeup(self._on_wakeup)
        self._catch_swallowed_stops()
        signal.signal(signal.SIGINT, self._on_signal)

    def uninstall(self) -> None:
        self.wakeup.close()
        self.abandon()

    def abandon(self) -> None:
        """All that a forked child may do: the wakeup's lock could be held by a thread it lacks."""
        self._patches.undo()
        if self.has_handler:
            signal.signal(signal.SIGINT, self._previous)
        Interrupts.current = None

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

    def _on_wakeup(self) -> None:
        at_prompt = self._prompts.is_open(self.main_thread, thread_frames().get(self.main_thread))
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
                self._last_but_one, self._last = self._last, self._make_request(make_error)
            return
        # The user's interrupt outranks a timeout.
        request.make_error, request.make_error_outside_pass = make_error, None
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
        at_prompt = self._prompts.is_open(self.main_thread, frame)
        if not was_nudge:
            is_idle_task = self._cancels and not passes_of(self.main_thread)
            if Interrupts.current is not self or at_prompt or is_idle_task:
                self._previous(number, frame)
                return
            self._receive(number, frame)
        self._merge_double_press()
        request = requests.undelivered(self.main_thread)
        if request is not None and not (at_prompt or request.is_being_raised):
            raise_if_safe(request, frame, lambda: self._defer(request))

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if not self._means_stop:
            try:
                self._previous(number, frame)  # The user's own handler decides.
            except BaseException as error:
                self._pressed(_with_account(error))
        elif not (self.wakeup.is_armed and requests.undelivered(self.main_thread)):
            self._pressed(keyboard_interrupt)

    def _catch_swallowed_stops(self) -> None:
        """Python discards an exception that lands in a `__del__` or a weak reference's callback."""
        report = sys.unraisablehook

        def on_unraisable(unraisable: Any) -> None:
            for request in list(requests.pending):
                if request.has_raised(unraisable.exc_value):
                    request.delivered_at = request.error_id = None
                    self._defer(request)
                    return
            report(unraisable)

        self._patches.set(sys, "unraisablehook", on_unraisable)
