"""Where a stop may be raised outside a pass, and how to get there."""

import ctypes
import sys
from collections.abc import Callable
from types import FrameType

from .._engine.stand_ins import is_stand_in
from .._engine.tracebacks import is_our_file
from .._engine.updates import is_in_closure, running_update
from .._process.interpreter import thread_frames
from . import accounts
from .guarded_pass import passes_of, wait_for_other_threads
from .requests import StopRequest

_RUNNING_USER_CODE = ("_execute", "on_task")


def is_in_our_work(frame: FrameType | None) -> bool:
    """Whether the frame is ours or works for ours, as opposed to code that we run for the user."""
    while frame is not None and not is_stand_in(frame.f_code):
        file = frame.f_code.co_filename
        if is_our_file(file):
            return frame.f_code.co_name not in _RUNNING_USER_CODE
        if frame.f_code.co_name == "run_code":
            return False
        frame = frame.f_back
    return False


def account_outside_pass(request: StopRequest) -> str:
    return accounts.waited_for(request.waited_for) if request.waited_for else ""


def raise_if_safe(request: StopRequest, frame: FrameType | None, defer: Callable[[], None]) -> None:
    """Runs on the target thread, which is at `frame`. `defer` asks to be called again shortly."""
    update = running_update(frame)
    if passes := passes_of(request.target):
        if request.is_forced and update is None and not is_in_our_work(frame):
            passes[-1].break_out()
    elif update is not None and not (request.is_forced and is_in_closure(frame)):
        request.waited_for = update[1]
        if not _raise_on_return(request, update[0]):
            defer()
    elif is_in_our_work(frame):
        defer()
    else:
        wait_for_other_threads(request)
        request.deliver(accounts.IN_CLOSURE if update else account_outside_pass(request))


def _raise_on_return(request: StopRequest, update: FrameType) -> bool:
    """A profile function can raise in the caller at the very moment that a frame returns."""

    def on_event(frame: FrameType, event: str, arg: object) -> None:
        if event == "return" and id(frame) == update_id:
            sys.setprofile(None)
            if request.delivered_at is None:
                request.deliver(account_outside_pass(request))

    update_id = id(update)
    current = sys.getprofile()
    if current is None:
        sys.setprofile(on_event)
    return current is None or getattr(current, "__code__", None) is on_event.__code__


def raise_from_afar(request: StopRequest) -> None:
    """For a thread that no signal handler can reach. It raises at its next bytecode."""
    frame = thread_frames().get(request.target)
    if passes_of(request.target) or is_in_our_work(frame):
        return
    if update := running_update(frame):
        request.waited_for = update[1]
        return
    request.needs_nudge = False
    error = request.take_error(account_outside_pass(request))

    def with_our_message(self: BaseException, *ignored: object) -> None:
        self.args = error.args

    # Only a class can be sent, not an instance.
    messenger = type(type(error).__name__, (type(error),), {"__init__": with_our_message})
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(request.target), ctypes.py_object(messenger)
    )
