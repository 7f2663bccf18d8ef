"""Reads from an exception's traceback what torch was working on when it raised."""

import dis
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from .callers import CLIPPING_GLOBALS
from .creation import MODULE_CALL
from .modules import own_parameters
from .op_kinds import Op
from .optimizer_state import trained_by
from .tracebacks import entries, is_ours

_MOST_ITEMS = 16
_RAISE = dis.opmap["RAISE_VARARGS"]


class Scene(NamedTuple):
    """It holds frames and tensors, so it must not be kept."""

    frame: FrameType
    """The innermost that is not ours."""
    users_frame: FrameType
    op: str | None
    tensors: list[Tensor]
    optimizer: str | None
    by_raise: bool


def _tensors_among(values: Any) -> list[Tensor]:
    flat = (x for v in values for x in (v[:_MOST_ITEMS] if type(v) in (list, tuple) else (v,)))
    return list({id(x): x for x in flat if issubclass(type(x), Tensor)}.values())


def _is_raise(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_code[entry.tb_lasti] == _RAISE


def scene_of(error: BaseException, is_users: Callable[[FrameType], bool]) -> Scene | None:
    chain = entries(error.__traceback__)
    real = [entry for entry in chain if not is_ours(entry.tb_frame.f_code)]
    if not real:
        return None
    frame = real[-1].tb_frame
    users = next((x for x in reversed(real) if is_users(x.tb_frame)), real[0])
    beneath = [entry.tb_frame for entry in reversed(chain[chain.index(users) + 1 :])]
    op, tensors = _operands(beneath)
    holder = _holder(beneath)
    optimizer = type(holder).__name__ if isinstance(holder, Optimizer) else None
    if isinstance(holder, Optimizer):
        tensors = trained_by(holder)
    elif holder is not None and op is None:
        tensors = list(nn.Module.parameters(holder))
    else:
        tensors += _clipped(beneath)
    return Scene(
        frame, users.tb_frame, op, tensors, optimizer, is_users(frame) and _is_raise(real[-1])
    )


def _operands(beneath: list[FrameType]) -> tuple[str | None, list[Tensor]]:
    """Those of the op that our mode was running, or else the variables of the raising library."""
    for frame in beneath:
        if is_ours(frame.f_code) and frame.f_code.co_name == "__torch_function__":
            variables = frame.f_locals
            given = (*variables["args"], *(variables["kwargs"] or {}).values())
            return Op(variables["func"]).name, _tensors_among(given)
    for frame in beneath:
        if not is_ours(frame.f_code):
            variables = frame.f_locals
            owner: Any = variables.get("self")
            is_layer = issubclass(type(owner), nn.RNNBase)  # It checks dtypes itself.
            weights = list(own_parameters(owner).values())[:1] if is_layer else []
            return None, _tensors_among([*variables.values(), *weights])
    return None, []


def _holder(beneath: list[FrameType]) -> Optimizer | DistributedDataParallel | None:
    """What was stepping or reducing, unless it had gone on to call the model."""
    for frame in beneath:
        if frame.f_code is MODULE_CALL:
            break
        for name in ("optimizer", "self"):
            value = frame.f_locals.get(name)
            if issubclass(type(value), Optimizer | DistributedDataParallel):
                return value
    return None


def _clipped(beneath: list[FrameType]) -> list[Tensor]:
    given = (x.f_locals.get("parameters") for x in beneath if x.f_globals is CLIPPING_GLOBALS)
    return next((list(found) for found in given if type(found) is list), [])


def caller_of_grad(frame: FrameType) -> FrameType:
    """Given the frame from which `autograd.grad` dispatched to our mode."""
    while frame.f_back and frame.f_globals.get("__name__") in ("torch.overrides", "torch.autograd"):
        frame = frame.f_back
    return frame
