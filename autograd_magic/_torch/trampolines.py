"""Trampolines: functions whose frames have the file and line of the user's caller.

A warning is filed under the file and line of a frame on the stack. With our frame between the
user's line and torch, it would name our file, and be filtered and deduplicated as ours. So we
call torch through a function whose code claims the caller's file, line and globals.
"""

import sys
from collections.abc import Callable, Mapping
from types import CodeType, FrameType, FunctionType
from typing import Any

Caller = Callable[[Callable[..., Any], tuple[Any, ...], Mapping[str, Any]], Any]

MAX_DISPATCH_FRAMES = 4
"""From a Python function of torch's to a mode: itself, two helpers at most, and the dispatcher."""

# Lambdas, because all of a trampoline's code must be on its first line.
_CALL: Caller = lambda _trampoline, args, kwargs: _trampoline(*args, **kwargs)  # noqa: E731
_RELAY = lambda _trampoline, args, kwargs, inner: inner(_trampoline, args, kwargs)  # noqa: E731


def is_trampoline(code: CodeType) -> bool:
    return code.co_varnames[:1] == ("_trampoline",)


def _debugger_has_breakpoints() -> bool:
    pydevd = sys.modules.get("pydevd")
    debugger = pydevd and pydevd.get_global_debugger()
    tracer = getattr(sys.gettrace(), "__self__", None)
    return bool(getattr(debugger, "breakpoints", None) or getattr(tracer, "breaks", None))


def _claiming_frame(template: CodeType, frame: FrameType, *defaults: Caller) -> Caller:
    code = template.replace(
        co_filename=frame.f_code.co_filename,
        co_name=frame.f_code.co_name,
        co_firstlineno=frame.f_lineno or 1,
    )
    return FunctionType(code, frame.f_globals, None, defaults)


def trampoline_for(frame: FrameType | None, depth: int = 1) -> Caller:
    """A way to call a function such that `depth` frames, from `frame` outwards, seem to call it."""
    # A breakpoint on the user's line would hit again in each trampoline.
    if frame is None or _debugger_has_breakpoints():
        return _CALL
    caller = _claiming_frame(_CALL.__code__, frame)
    for _ in range(depth - 1):
        frame = frame.f_back
        if frame is None:
            break
        caller = _claiming_frame(_RELAY.__code__, frame, caller)
    return caller
