"""Finds the tensors that the user's variables lead to."""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer

from .._runtime.names import Named, members_of, users_variables
from .._runtime.sources import Sources
from .._torch.modules import is_initialised


def variables(sources: Sources, frame: FrameType) -> list[Named]:
    """Those in variables, and then those one level inside them."""
    direct = [named for scope in users_variables(sources, frame) for named in scope]
    inside = [member for name, value in direct for member in members_of(name, value)]
    wanted = Tensor | nn.Module | Optimizer
    return [(name, value) for name, value in direct + inside if issubclass(type(value), wanted)]


def state_of(optimizer: Optimizer) -> Iterator[Tensor]:
    for state in list(vars(optimizer).get("state", {}).values()):
        for value in state.values() if isinstance(state, dict) else ():
            members = value if isinstance(value, list | tuple) else (value,)
            yield from (x for x in members if isinstance(x, Tensor))


def tensors_of(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    """Each with a name, and with the gradients of leaves."""
    named: list[tuple[str, Tensor]] = []
    if isinstance(value, Optimizer):
        named = [(f"{name}.state", x) for x in state_of(value)]
    elif isinstance(value, Tensor):
        named = [(name, value)]
    elif is_initialised(value):
        named = [*nn.Module.named_parameters(value, name), *nn.Module.named_buffers(value, name)]
    for path, tensor in named:
        if not is_lazy(tensor):
            yield path, tensor
            if tensor.is_leaf and tensor.grad is not None:
                yield f"{path}.grad", tensor.grad
