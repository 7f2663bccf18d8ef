"""Recognises, on a stack, torch's functions that write many weights or gradients in turn."""

import inspect
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch
from torch import nn
from torch.nn.utils import clip_grad

_STEP: CodeType = torch.optim.Optimizer.profile_hook_step(print).__code__
STEP = "optimizer.step()"
_OTHERS: tuple[Any, ...] = (
    torch.optim.Optimizer.zero_grad,
    nn.Module.zero_grad,
    nn.Module.load_state_dict,
    clip_grad.clip_grad_norm_,
    clip_grad.clip_grad_value_,
    torch.amp.GradScaler.unscale_,
)
_UPDATES = {id(_STEP): STEP} | {id(inspect.unwrap(f).__code__): f"{f.__name__}()" for f in _OTHERS}


def _name(frame: FrameType) -> str | None:
    code = frame.f_code
    # A compiled optimizer runs a rewritten copy of `step`, without the usual wrapper.
    if code.co_name == "step" and frame.f_globals.get("__name__", "").startswith("torch.optim."):
        return None if "lr_scheduler" in code.co_filename else STEP
    return _UPDATES.get(id(code))


def running_update(frame: FrameType | None) -> tuple[FrameType, str] | None:
    """The outermost such function at or above `frame`, with its name."""
    found = None
    while frame is not None:
        if name := _name(frame):
            found = frame, name
        frame = frame.f_back
    return found


def _closures(step: FrameType) -> list[Any]:
    variables = step.f_locals
    arguments = [*variables.get("args", ())[1:], *variables.get("kwargs", {}).values()]
    return list(filter(callable, [*arguments, variables.get("closure")]))


def takes_closure(step: FrameType) -> bool:
    return bool(_closures(step))


def _code_of(closure: Any) -> CodeType | None:
    while isinstance(closure, partial):
        closure = closure.func
    if not isinstance(closure, FunctionType | MethodType):
        closure = type(closure).__call__
    # The code of a decorator such as `enable_grad` is shared with all else that it wraps.
    return getattr(inspect.unwrap(closure), "__code__", None)


def is_in_closure(frame: FrameType | None) -> bool:
    """Whether `frame` is in the closure of a step, and in no update that the closure began."""
    update = running_update(frame)
    codes = [_code_of(closure) for closure in _closures(update[0])] if update else []
    while frame is not None and _name(frame) is None:
        if any(frame.f_code is code for code in codes):
            return True
        frame = frame.f_back
    return False
