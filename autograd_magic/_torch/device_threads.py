"""Runs code on the engine's device threads, by giving each a pass of one node."""

from collections.abc import Callable, Iterable

import torch

from .proxy import unwatched_engine
from .tensors import unwatched

_SERVED_BY_CALLER = ("cpu", "meta", "lazy")


def with_own_thread(devices: Iterable[str]) -> set[str]:
    return {device for device in devices if not device.startswith(_SERVED_BY_CALLER)}


def visit(devices: Iterable[str], action: Callable[[], object] | None = None) -> None:
    """Waits until each device's thread has left the node that it is in, and runs `action` there."""

    def hook(gradient: object) -> None:
        if action is not None:
            action()

    for device in devices:
        with (
            unwatched(),
            torch.inference_mode(False),
            torch.autograd.set_multithreading_enabled(True),
        ):
            leaf = torch.zeros((), device=device, requires_grad=True)
            if action is not None:
                leaf.register_hook(hook)
            unwatched_engine().run_backward(
                (leaf,), (torch.zeros((), device=device),), False, False, (), True, True
            )
