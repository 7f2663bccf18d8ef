"""Pieces for stopping a pass at a known point."""

import os
import signal
import sys
import threading
from traceback import walk_stack

import torch
import torch.utils.checkpoint

from autograd_magic._safety import requests

_THREADING = [getattr(threading.Thread, name).__code__ for name in ("start", "join", "is_alive")]


def press_stop():
    os.kill(os.getpid(), signal.SIGINT)


def wait_until(condition):
    pause = threading.Event()
    for _ in range(60_000):
        if condition():
            return
        pause.wait(0.001)
    raise AssertionError("waited for a minute")


def until_stop_is_pending():
    wait_until(lambda: any(request.delivered_at is None for request in requests.pending))


def stop_and_wait():
    press_stop()
    until_stop_is_pending()


class During(torch.autograd.Function):
    """Passes its input on, and calls `action` in its backward."""

    @staticmethod
    def forward(ctx, x, action):
        ctx.action = action
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctx.action()
        return gradient, None


def nest(x, depth, innermost):
    """Reentrant checkpoints, `depth` deep."""
    if depth == 0:
        return innermost(x)
    return torch.utils.checkpoint.checkpoint(nest, x * 1, depth - 1, innermost, use_reentrant=True)


class SignalAt:
    """Raises a signal at the nth call or return on this thread, from `start` until `stop`."""

    def __init__(
        self,
        position,
        number=signal.SIGINT,
        events=("call", "return", "c_return"),
        spares_python=False,
    ):
        self.spares_python = spares_python
        self.position, self.number, self.events = position, number, events
        self.seen, self.where = 0, None
        self._on_event = self._on_event  # Python 3.11 can call it once more after its removal.

    def _on_event(self, frame, event, arg):
        if event in self.events and frame.f_code.co_filename != __file__:
            self.seen += 1
            if 0 < self.position <= self.seen and not (self.where or self._is_spared(frame, arg)):
                sys.setprofile(None)
                self.where = f"{event} in {frame.f_code.co_name}, line {frame.f_lineno}"
                signal.raise_signal(self.number)

    def _is_spared(self, frame, called):
        """Where Python itself cannot take an exception: it would leave a lock held."""
        codes = (caller.f_code for caller, _ in walk_stack(frame))
        is_entering = getattr(called, "__name__", None) == "__enter__"  # From 3.14 on.
        return self.spares_python and (is_entering or any(code in _THREADING for code in codes))

    def start(self):
        if self.where is None:
            sys.setprofile(self._on_event)

    def stop(self):
        if sys.getprofile() == self._on_event:
            sys.setprofile(None)


class PressingOptimizer(torch.optim.SGD):
    """Presses Stop before each of the weights that it sets to 7."""

    def step(self):
        with torch.no_grad():
            for parameter in self.param_groups[0]["params"]:
                signal.raise_signal(signal.SIGINT)
                parameter.fill_(7)


def is_guarded_here():
    """Whether a stop in the middle of a step, pressed now, waits for the step."""
    weights = [torch.zeros((), requires_grad=True) for _ in range(2)]
    try:
        PressingOptimizer(weights).step()
    except KeyboardInterrupt:
        return [weight.item() for weight in weights] == [7, 7]
    return False
