"""Pickles an optimizer whole. Left to torch, it keeps only its groups, state and defaults."""

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

_SCHEDULERS_MARK = "_wrapped_by_lr_sched"


def _is_hook_table(name: str) -> bool:
    return name.startswith("_optimizer_") and name.endswith("_hooks")


def has_optimizer_hooks(optimizer: Optimizer) -> bool:
    return any(_is_hook_table(name) and hooks for name, hooks in vars(optimizer).items())


def is_pickled_in_part(value: object) -> bool:
    """Whether it is an optimizer that uses torch's own pickling, which drops attributes."""
    kind: Any = type(value)
    return (
        issubclass(kind, Optimizer)
        and kind.__getstate__ is Optimizer.__getstate__
        and kind.__reduce__ is object.__reduce__
        and kind.__reduce_ex__ is object.__reduce_ex__
    )


def reduced_whole(optimizer: Optimizer) -> tuple[Any, ...]:
    """A `__reduce__` value that keeps all of the optimizer but its hooks."""
    attributes = {name: v for name, v in vars(optimizer).items() if not _is_hook_table(name)}
    # A scheduler's wrapper of `step` holds a weak reference, so it is made anew instead.
    has_scheduler = hasattr(attributes.get("step"), _SCHEDULERS_MARK)
    if has_scheduler:
        del attributes["step"]
    return _empty, (type(optimizer),), (attributes, has_scheduler), None, None, _fill


def _empty(kind: type[Optimizer]) -> Optimizer:
    return kind.__new__(kind)


def _fill(optimizer: Any, state: tuple[dict[str, Any], bool]) -> None:
    attributes, has_scheduler = state
    optimizer.__setstate__(attributes)
    if has_scheduler:
        optimizer.step = _noting_calls(optimizer)


def _noting_calls(optimizer: Any) -> Callable[..., Any]:
    def step(*args: Any, **kwargs: Any) -> Any:
        optimizer._opt_called = True
        return type(optimizer).step(optimizer, *args, **kwargs)

    setattr(step, _SCHEDULERS_MARK, True)
    return step
