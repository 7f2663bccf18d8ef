"""What the tests put into the process that trains."""

import hashlib

import torch

from tests.support.stopping import press_stop


def digest(value):
    """Stands for every bit of the tensors in a value. It is fast enough for a whole model."""
    if isinstance(value, torch.nn.Module):
        return digest([(x, x.grad) for x in (*value.parameters(), *value.buffers())])
    if isinstance(value, torch.optim.Optimizer | torch.amp.GradScaler):
        return digest(value.state_dict())
    if isinstance(value, dict):
        return digest(list(value.values()))
    if isinstance(value, list | tuple):
        return [digest(member) for member in value]
    if not isinstance(value, torch.Tensor):
        return repr(value)
    local = value.to_local() if hasattr(value, "to_local") else value
    raw = local.detach().reshape(-1).contiguous().view(torch.uint8).numpy()
    return str(value.dtype), tuple(value.shape), hashlib.sha1(raw).hexdigest()


class StopInPass:
    """Presses Stop in the given call of `backward`, once it has written `parameter`'s gradient."""

    def __init__(self, model, parameter, call):
        self._model, self._calls_left = model, call
        self._backward, torch.autograd.backward = torch.autograd.backward, self._counted
        self._hook = parameter.register_post_accumulate_grad_hook(self._written)
        self._depth = 0
        self._before = self._when_pressed = None

    def _counted(self, *args, **kwargs):
        self._calls_left -= not self._depth
        if not (self._calls_left or self._depth):
            self._before = digest(self._model)
        self._depth += 1
        try:
            return self._backward(*args, **kwargs)
        finally:
            self._depth -= 1

    def _written(self, parameter):
        if not self._calls_left and self._when_pressed is None:
            self._when_pressed = digest(self._model)
            press_stop()

    def was_undone(self):
        torch.autograd.backward = self._backward
        self._hook.remove()
        return self._when_pressed != self._before == digest(self._model)
