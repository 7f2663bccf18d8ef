"""Where a stop may be raised outside a pass, and how to get there."""

import ctypes
import inspect
import sys
from collections.abc import Callable
from types import FrameType

from .._process.code_objects import is_calling_user_code
from .._process.interpreter import Stack, thread_stack, without_collections
from .._torch.tracebacks import is_our_file
from .._torch.trampolines import is_trampoline
from .._torch.updates import (
    Update,
    is_about_to_enter_mode,
    is_in_closure,
    is_switching_mode,
    running_updates,
    takes_closure,
)
from . import messages
from .guarded_pass import passes_of, wait_for_other_threads
from .requests import StopRequest, prepare_for_rerun


def is_in_our_work(stack: Stack) -> bool:
    """Whether it is ours or works for ours, as opposed to code that we run for the user."""
    for frame in stack:
        code = frame.f_code
        if is_trampoline(code):
            break
        if is_our_file(code.co_filename):
            return not is_calling_user_code(code)
        if code.co_name == "run_code":
            break
    return False


def message_outside_pass(request: StopRequest) -> str:
    return messages.waited_for(request.waited_for) if request.waited_for else ""


def raise_if_safe(request: StopRequest, stack: Stack, defer: Callable[[], None]) -> None:
    """Runs on the target thread, whose stack it is. `defer` asks to be called again shortly."""
    updates = running_updates(stack)
    if passes := passes_of(request.target):
        if request.is_forced and not updates and not is_in_our_work(stack):
            passes[-1].break_out()
    elif updates and not (request.is_forced and _message_for_leaving(updates, stack)):
        _note_wait(request, updates[0], takes_closure(updates))
        if not _raise_on_return(request, updates[0].frame, stack, defer):
            defer()
    elif _must_move_on(request, stack):
        defer()
    else:
        wait_for_other_threads(request)
        request.deliver(_message_for_leaving(updates, stack) or message_outside_pass(request))


def _must_move_on(request: StopRequest, stack: Stack) -> bool:
    if is_in_our_work(stack) or request.is_for_another_task():
        return True
    return not request.is_forced and (is_switching_mode(stack) or is_about_to_enter_mode(stack))


def _message_for_leaving(updates: list[Update], stack: Stack) -> str | None:
    """For the updates that a user who insists may leave, since they could go on for ever."""
    if updates and all(update.is_open_ended for update in updates):
        return messages.left_unfinished(updates[0].name)
    return messages.IN_CLOSURE if is_in_closure(stack) else None


def _note_wait(request: StopRequest, update: Update, has_closure: bool = False) -> None:
    request.waited_for = update.name
    request.waiting_message = messages.waiting_for_update(update, has_closure)


def _raise_on_return(
    request: StopRequest, update: FrameType, stack: Stack, defer: Callable[[], None]
) -> bool:
    """A profile function can raise in the caller at the very moment that a frame returns."""

    def on_event(frame: FrameType, event: str, arg: object) -> None:
        if event == "return" and id(frame) == update_id:
            sys.setprofile(None)
            if request.is_for_another_task():
                defer()
            elif request.delivered_at is None:
                request.deliver(message_outside_pass(request))

    callers = stack[stack.index(update) :]
    # A generator also "returns" at each `yield`.
    if update.f_code.co_flags & inspect.CO_GENERATOR or is_switching_mode(callers):
        return False
    if is_in_our_work(callers):
        return False
    update_id = id(update)
    current = sys.getprofile()
    if current is None:
        sys.setprofile(on_event)
    return current is None or getattr(current, "__code__", None) is on_event.__code__


def raise_from_afar(request: StopRequest) -> None:
    """For a thread that no signal handler can reach. It raises at its next bytecode."""
    # A collection could let the target run on between our look at its stack and the exception.
    without_collections(lambda: _send_if_safe(request))


def _send_if_safe(request: StopRequest) -> None:
    stack = thread_stack(request.target)
    if passes_of(request.target) or is_in_our_work(stack) or is_switching_mode(stack):
        return
    if request.is_for_another_task():
        return
    if updates := running_updates(stack):
        _note_wait(request, updates[0])
        return
    request.needs_nudge = False
    error = request.take_error(message_outside_pass(request))

    def on_arrival(self: BaseException, *ignored: object) -> None:
        self.args = error.args
        prepare_for_rerun()

    # Only a class can be sent, not an instance. The target thread is the one to call it.
    messenger = type(type(error).__name__, (type(error),), {"__init__": on_arrival})
    ctypes.pythonapi.PyThreadState_SetAsyncExc(
        ctypes.c_ulong(request.target), ctypes.py_object(messenger)
    )
