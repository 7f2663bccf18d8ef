"""Reads optimizers and schedulers from their own attributes, without running their code."""

from collections.abc import Mapping
from numbers import Real
from types import FrameType
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from .tensor_identity import is_readable


def groups_of(optimizer: Optimizer) -> list[dict[str, Any]]:
    """A wrapper, which only forwards to another optimizer, has none."""
    groups = vars(optimizer).get("param_groups")
    return [group for group in groups if type(group) is dict] if type(groups) is list else []


def trained_by(optimizer: Optimizer) -> list[Tensor]:
    return [x for group in vars(optimizer).get("param_groups", ()) for x in group["params"]]


def size_of(tensor: Tensor) -> int:
    """Zero where asking would run a subclass's code."""
    return tensor.numel() if is_readable(tensor) else 0


def setting(group: Mapping[str, Any], name: str) -> float | None:
    """`None` also for a tensor, since reading that could mean a wait."""
    value = group.get(name)
    return float(value) if issubclass(type(value), Real) and value is not None else None


def rate_of(optimizer: Optimizer, name: str = "lr") -> float | None:
    """The largest over its groups."""
    rates = (setting(group, name) for group in groups_of(optimizer))
    return max((rate for rate in rates if rate is not None), default=None)


def has_state(optimizer: Optimizer) -> bool:
    """Whether it remembers anything of earlier gradients, as plain SGD does not."""
    state = vars(optimizer).get("state")
    first = next(iter(dict.values(state)), None) if isinstance(state, dict) else None
    return type(first) is dict and any(issubclass(type(x), Tensor) for x in first.values())


def scheduled_optimizer(value: object) -> Optimizer | None:
    """If the value is a scheduler, the optimizer that it drives."""
    found = vars(value).get("optimizer") if issubclass(type(value), LRScheduler) else None
    return found if issubclass(type(found), Optimizer) else None


def position_of(scheduler: object) -> int | None:
    position = vars(scheduler).get("last_epoch")
    return position if type(position) is int else None


def zero_grad_call(start: FrameType | None) -> FrameType | None:
    frame = start
    while frame is not None and frame.f_code.co_name != "zero_grad":
        frame = frame.f_back
    return frame


def clearing_optimizer(start: FrameType | None) -> Optimizer | None:
    """The one whose `zero_grad` is running, if any."""
    frame = zero_grad_call(start)
    found = None if frame is None else frame.f_locals.get("self")
    return found if issubclass(type(found), Optimizer) else None


def saved_parameter_count(value: object) -> int | None:
    """If the value is an optimizer's state dict, and has some state: how many tensors it is for."""
    if type(value) is not dict or not value.get("state") or "param_groups" not in value:
        return None
    return sum(len(group["params"]) for group in value["param_groups"])
