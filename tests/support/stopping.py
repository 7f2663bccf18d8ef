"""Pieces for stopping a pass at a known point."""

import os
import signal
import threading

import torch
import torch.utils.checkpoint

from autograd_magic._safety import requests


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
