"""Makes a stretch of the user's code safe to stop. Recordings and guarded cells each have one."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import ClassVar

from torch import Tensor

from .._model.records import PhaseKind
from .._model.words import timeout_error
from .._process.identity import listed_threads
from .._process.interpreter import thread_idents
from .._runtime.described import DescribedPass
from .._runtime.session import Listener, Session
from .._runtime.sources import FindCell
from .._torch.faults import report_errors
from .._torch.gradients import RetainingTensors
from .._torch.live_pass import PassWatcher
from .._torch.native_libraries import native_caller_is_loaded
from .._torch.patches import Patches
from . import requests, status
from .guarded_pass import GuardContext, GuardedPass, running
from .interrupts import Interrupts, Subscriber, keyboard_interrupt
from .prompts import Prompts
from .requests import Overdue, StopRequest
from .safe_points import account_outside_pass, raise_from_afar
from .undo import UndoLog
from .watchdog import Watchdog

_TICK_SECONDS = 0.1
_NUDGE_SECONDS = 0.002
_ANNOUNCE_AFTER_SECONDS = 0.5
_PROGRESS_AFTER_SECONDS = 1.0
_TIMEOUT_AGAIN_SECONDS = 1.0


@dataclass(frozen=True)
class GuardSettings:
    timeout: float | None = None
    undo_copy: bool = True
    is_implicit: bool = False
    """For a cell that is guarded only because all are, and may have nothing to do with torch."""
    progress: status.ProgressDisplay | None = None
    main_file: str | None = None

    def __post_init__(self) -> None:
        seconds = self.timeout
        is_number = isinstance(seconds, int | float) and not isinstance(seconds, bool)
        if seconds is not None and not (is_number and seconds > 0):
            raise ValueError(f"The timeout must be a positive number of seconds, not {seconds!r}.")


class Guard(Listener):
    """Guards can overlap, in any order and on any threads. One watches each pass for them all."""

    _open: ClassVar[list["Guard"]] = []
    _retaining: ClassVar[RetainingTensors]
    _patches: ClassVar = Patches()
    _lock: ClassVar = threading.RLock()

    def __init__(self, settings: GuardSettings, companions: Sequence[Listener]) -> None:
        """`companions` join and leave the session with the guard, safe from interrupts."""
        self._settings = settings
        self._progress = settings.progress
        self._companions = companions
        self._watchdog = Watchdog(self._tick)
        self._exits = Patches()
        self._requests: list[StopRequest] = []
        self._phase: PhaseKind | None = None
        self._has_timed_out = False
        self._overdue_account: str | None = None
        self.passes_begun = 0
        self.main_file = settings.main_file

    def open(
        self, frame: FrameType, find_cell: FindCell, last_step: Callable[[], object] = lambda: None
    ) -> Session:
        """The caller must see to it that `release` follows, also if this raises.

        `last_step` runs on closing, after the session is left but still safe from interrupts.
        """
        self._target = threading.get_ident()
        spares = self._settings.is_implicit or self._target != threading.main_thread().ident
        self._spared = {thread.ident for thread in listed_threads()} if spares else set()
        self._prompts = Prompts()
        self._began = self._last_tick = time.monotonic()
        self._deadline = self._began + (self._settings.timeout or math.inf)
        exits, subscriber = self._exits, Subscriber(self._request, self._defer, self._prompts)
        exits.on_undo(self._forget_requests)
        # First in and last out, so that a stop waits for the other steps.
        exits.on_undo(partial(Interrupts.unsubscribe, subscriber))
        interrupts = Interrupts.subscribe(subscriber)
        exits.on_undo(last_step)
        if self._progress:
            exits.on_undo(self._progress.close)
        exits.on_undo(self._watchdog.stop)
        self._watchdog.start()
        exits.on_undo(self._resign)
        self._enlist()
        for listener in (self, *self._companions):
            exits.on_undo(partial(Session.leave, listener))
            session = Session.join(listener, frame, find_cell)
        if interrupts and native_caller_is_loaded():
            interrupts.wakeup.arm()  # We may first hear of their pass on a device thread.
        start = session.sources.innermost(frame)
        self.main_file = self.main_file or (start.file if start else None)
        return session

    def release(self) -> None:
        """Undoes as much of `open` as was done and is not yet undone."""
        self._exits.undo()

    def close(self, error: BaseException | None) -> None:
        """Raises the exception of a stop that has found no safe point before now."""
        self.release()
        is_stopping = isinstance(error, KeyboardInterrupt | TimeoutError)
        for request in self._requests:
            if request.delivered_at is None and not is_stopping:
                request.make_error_outside_pass = None
                if request.make_error == self._overdue:
                    request.make_error = self._timeout_error
                raise request.take_error(account_outside_pass(request)) from None

    def _forget_requests(self) -> None:
        for request in self._requests:
            requests.forget(request)

    def _enlist(self) -> None:
        with self._lock:
            if not Guard._open:
                Guard._retaining = RetainingTensors(self._patches)
                requests.catch_swallowed_stops(self._patches, self._defer)
                requests.scalers.watch(self._patches)
            Guard._open.append(self)

    def _resign(self) -> None:
        with self._lock:
            if self in Guard._open:  # Not in a forked child.
                Guard._open.remove(self)
            if not Guard._open:
                self._patches.undo()

    @classmethod
    def _close_in_forked_child(cls) -> None:
        cls._lock = threading.RLock()
        cls._patches.undo()
        cls._open.clear()
        requests.pending.clear()
        running.clear()
        UndoLog.reset_in_forked_child()
        Interrupts.abandon_in_forked_child()

    def joined(self, session: Session) -> None:
        self._redispatcher = session.observation.redispatcher

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        live = described.live
        if live in running:
            return []
        guards = list(Guard._open) or [self]
        for guard in guards:
            guard.passes_begun += live.parent is None
        nearest = ([guard for guard in guards if guard._target == live.caller] or guards)[-1]
        interrupts = Interrupts.current()
        context = GuardContext(
            may_copy=all(guard._settings.undo_copy for guard in guards),
            main_file=nearest.main_file,
            wakeup=interrupts.wakeup if interrupts else None,
            retaining=Guard._retaining,
            hooks_were_registered=partial(self._redispatcher.has_intercepted, Tensor.register_hook),
            on_deferred=self._defer,
        )
        return [GuardedPass(described, context, nearest.passes_begun)]

    def phase_changed(self, kind: PhaseKind | None) -> None:
        self._phase = kind

    def _request(self, make_error: Callable[[str], BaseException]) -> StopRequest:
        with_own_guard = {guard._target for guard in list(Guard._open)}
        others = thread_idents() - self._spared - with_own_guard - {self._target}
        request = StopRequest(make_error, self._target, others)
        self._requests.append(request)
        requests.pending.append(request)
        return request

    @classmethod
    def stop_cell(cls, target: int, caller: int) -> None:
        """As Stop does, for `q` at a prompt in a pass that `caller` started."""
        for guard in [guard for guard in cls._open if guard._target == target][-1:]:
            request = requests.undelivered(target) or guard._request(keyboard_interrupt)
            if caller != target:
                request.others.add(caller)
                guard._defer(request)

    @classmethod
    def _defer(cls, request: StopRequest) -> None:
        request.needs_nudge = True
        for guard in list(cls._open):
            guard._watchdog.wake()

    def _tick(self) -> float:
        now = time.monotonic()
        if interrupts := Interrupts.current():
            interrupts.wakeup.poll()
        is_paused = self._deadline < math.inf and self._prompts.any_is_open()
        if is_paused:
            self._deadline += now - self._last_tick
        self._last_tick = now
        if now >= self._deadline and not is_paused:
            self._time_out()
        is_nudging = False
        for request in list(self._requests):
            is_nudging |= self._look_after(request, now)
        if is_nudging:
            return _NUDGE_SECONDS
        self._show_progress(now - self._began)
        left = math.inf if is_paused else self._deadline - time.monotonic()
        return max(0, min(_TICK_SECONDS, left))

    def _time_out(self) -> None:
        """If the code catches the `TimeoutError` and goes on, the next one cannot be caught so."""
        self._deadline = time.monotonic() + _TIMEOUT_AGAIN_SECONDS
        is_first = not self._has_timed_out
        if not any(r.delivered_at is None or r.is_being_handled() for r in self._requests):
            request = self._request(self._timeout_error if is_first else self._overdue)
            request.make_error_outside_pass = self._overdue
            request.needs_nudge = self._has_timed_out = True

    def _timeout_error(self, account: str) -> BaseException:
        return timeout_error(self._settings.timeout or 0, account)

    def _overdue(self, account: str) -> BaseException:
        self._overdue_account = account
        return Overdue(*self._timeout_error(account).args)

    def outcome(self, error: BaseException | None) -> BaseException | None:
        """The exception with which the block is to end, given the one that reached its end."""
        if self._overdue_account is None or not isinstance(error, Overdue | None):
            return error
        public = self._timeout_error(self._overdue_account)
        return public.with_traceback(error.__traceback__ if error else None)

    def _look_after(self, request: StopRequest, now: float) -> bool:
        """Returns whether it needs attention again soon."""
        if request.delivered_at is not None:
            if now - request.delivered_at > _TICK_SECONDS and not request.is_being_handled():
                requests.forget(request)
                self._requests.remove(request)
            return False
        is_overdue = now - request.made_at > _ANNOUNCE_AFTER_SECONDS
        if is_overdue and not request.is_announced and (reason := status.why_waiting(request)):
            request.is_announced = True
            with report_errors(Session.notice_to_all, "why a stop had to wait"):
                print(reason, file=sys.stderr, flush=True)
        if not request.needs_nudge:
            return False
        time.sleep(_NUDGE_SECONDS / 4)  # Lets the target move on from where it was.
        interrupts = Interrupts.current()
        if interrupts and interrupts.has_handler and request.target == interrupts.main_thread:
            request.needs_nudge = False
            interrupts.nudge()
        else:
            raise_from_afar(request)
        return True

    def _show_progress(self, seconds: float) -> None:
        # A guarded cell that never calls backward is none of our business.
        is_ours = self.passes_begun or not self._settings.is_implicit
        if self._progress and is_ours and seconds > _PROGRESS_AFTER_SECONDS:
            with report_errors(Session.notice_to_all, "the progress display"):
                self._progress.update(status.progress(self.passes_begun, self._phase, seconds))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Guard._close_in_forked_child)
