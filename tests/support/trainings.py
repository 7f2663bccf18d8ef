"""The loops that the soak interrupts. They run in the kernel.

After each interrupt, `settle` asserts that nothing is torn, and makes ready to go on. At the end,
`finish` says whether all that has led to the same result as an uninterrupted run.
"""

import hashlib
import queue
import threading
import time

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

CYCLE = 40
"""Steps, after which training starts again, so that the reference run stays short."""


def _digest(tensors):
    state = hashlib.sha256()
    for tensor in tensors:
        state.update(b"none" if tensor is None else tensor.detach().cpu().numpy().tobytes())
    return state.hexdigest()


class Accumulating:
    """Each step accumulates two backward passes, across every device that it is given.

    Its state must always be that of some boundary between operations in a reference run.
    """

    stages = ("backward", "backward", "step", "zero_grad")

    def __init__(self, devices):
        self.devices, self.length = devices, CYCLE * len(self.stages)
        self._reset()
        self.reference = [self.state()]
        while self.position < self.length:
            self._advance()
            self.reference.append(self.state())
        self._reset()

    def _reset(self):
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 24)) for _ in range(3)]
        homes = [self.devices[number % len(self.devices)] for number in range(3)]
        self.model = nn.ModuleList(b.to(home) for b, home in zip(blocks, homes, strict=True))
        self.homes, self.batches = homes, torch.randn(self.length, 8, 24)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01, foreach=False)
        self.position = 0

    def state(self):
        parameters = list(self.model.parameters())
        return _digest([*parameters, *(parameter.grad for parameter in parameters)])

    def _loss(self):
        first, second, third = self.model
        trunk = first(self.batches[self.position].to(self.homes[0]))
        left = checkpoint(second, trunk.to(self.homes[1]), use_reentrant=True)
        right = third(trunk.to(self.homes[2]))
        return left.cpu().square().mean() + right.cpu().square().mean()

    def backward(self):
        self._loss().backward()

    def step(self):
        self.optimizer.step()

    def zero_grad(self):
        self.optimizer.zero_grad()

    @property
    def stage(self):
        return self.stages[self.position % len(self.stages)]

    def _advance(self):
        getattr(self, self.stage)()
        self.position += 1

    def run_until_interrupted(self):
        print("training", flush=True)
        while self.position < self.length:
            self._advance()
        time.sleep(30)  # If this runs out, the interrupt was lost.

    def _find_position(self, furthest):
        """The interrupted operation must have happened entirely or not at all."""
        possible = self.reference[self.position : self.position + furthest + 1]
        assert self.state() in possible, f"torn in {self.stage}"
        assert torch.is_grad_enabled()
        self.position += possible.index(self.state())

    def settle(self):
        self._find_position(furthest=1)
        if self.position == self.length:
            self._reset()

    def finish(self):
        while self.position < self.length:
            self._advance()
        return self.state() == self.reference[-1]


class Scaled(Accumulating):
    """With a `GradScaler`, whose scale grows until it overflows and a step is skipped."""

    stages = ("backward", "backward", "unscale", "clip", "step", "update", "zero_grad")

    def _reset(self):
        super()._reset()
        self.scaler = torch.amp.GradScaler("cpu", init_scale=2.0**118, growth_interval=2)
        self.scaler.scale(torch.ones(()))

    def state(self):
        return super().state(), self.scaler.state_dict()

    def backward(self):
        self.scaler.scale(self._loss() * 1024).backward()

    def unscale(self):
        self.scaler.unscale_(self.optimizer)

    def clip(self):
        nn.utils.clip_grad_value_(self.model.parameters(), 10, foreach=False)

    def step(self):
        self.scaler.step(self.optimizer)

    def update(self):
        self.scaler.update()

    def settle(self):
        self._find_position(furthest=2 if self.stage == "step" else 1)
        assert self.stage != "update", "stepped, and not updated"
        if self.stage in ("unscale", "clip", "step"):  # As one who runs the cell again.
            self.zero_grad()
            self.position -= self.position % len(self.stages)
        super().settle()


class Shared:
    """Two threads add to the same gradients: the cell's 1 a pass, and a quicker one 4,096."""

    OTHER = 4096

    def __init__(self, devices):
        homes = [devices[number % len(devices)] for number in range(6)]
        self.leaves = [torch.zeros(3, device=home, requires_grad=True) for home in homes]
        self.orders, self.results = queue.SimpleQueue(), queue.SimpleQueue()
        self.is_running, self.own_passes, self.rounds = False, 0, 0
        self.worker = threading.Thread(target=self._work, daemon=True)
        self.worker.start()

    def _pass(self, share, length):
        total = torch.zeros(3)
        for leaf in self.leaves:
            for _ in range(length):
                total = total * 1
            total = total + leaf.cpu() * share
        total.sum().backward()

    def _work(self):
        while self.orders.get():
            finished = 0
            while self.is_running and finished < 1000:
                try:
                    self._pass(self.OTHER, 0)
                    finished += 1
                except KeyboardInterrupt as stop:
                    finished += "whole" in str(stop)
            self.results.put(finished)

    def run_until_interrupted(self):
        self.is_running = True
        self.orders.put(True)
        print("training", flush=True)
        while self.own_passes < 1000:
            self._pass(1, 8)
            self.own_passes += 1
        time.sleep(30)

    def settle(self):
        self.is_running = False
        finished = self.results.get(timeout=60)
        gradients = [torch.zeros(3) if leaf.grad is None else leaf.grad for leaf in self.leaves]
        found = {value for gradient in gradients for value in gradient.cpu().tolist()}
        assert len(found) == 1, f"torn: {found}"
        others, own = divmod(found.pop(), self.OTHER)
        assert others == finished and own - self.own_passes in (0, 1), (others, finished, own)
        self.own_passes, self.rounds = 0, self.rounds + 1
        for leaf in self.leaves:
            leaf.grad = None if self.rounds % 3 else torch.zeros_like(leaf)

    def finish(self):
        self.orders.put(False)
        self.worker.join(60)
        return not self.worker.is_alive()


TRAININGS = {"accumulating": Accumulating, "scaled": Scaled, "shared": Shared}
