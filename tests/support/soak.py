"""Randomly timed interrupts of a training loop in a real kernel.

`Training` runs in the kernel and `soak` drives it. After every interrupt the gradients and weights
must be those of some boundary between operations in an uninterrupted reference run.
"""

import hashlib
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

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


class Training:
    """Each step accumulates two backward passes, across every device that it is given."""

    def __init__(self, devices):
        self.devices = devices
        self.position = 0
        self._reset()
        self.reference = [self.state()]
        while self.position < 4 * CYCLE:
            self._operate()
            self.position += 1
            self.reference.append(self.state())
        self.position = 0
        self._reset()

    def _reset(self):
        torch.manual_seed(0)
        blocks = [nn.Sequential(nn.Linear(24, 24), nn.Tanh(), nn.Linear(24, 24)) for _ in range(3)]
        homes = [self.devices[number % len(self.devices)] for number in range(3)]
        self.model = nn.ModuleList(b.to(home) for b, home in zip(blocks, homes, strict=True))
        self.homes, self.batches = homes, torch.randn(CYCLE * 4, 8, 24)
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=0.01, foreach=False)

    def state(self):
        parameters = list(self.model.parameters())
        return _digest([*parameters, *(parameter.grad for parameter in parameters)])

    def _operate(self):
        stage = self.position % 4
        if stage == 2:
            self.optimizer.step()
        elif stage == 3:
            self.optimizer.zero_grad()
        else:
            x = self.batches[self.position]
            first, second, third = self.model
            trunk = first(x.to(self.homes[0]))
            left = checkpoint(second, trunk.to(self.homes[1]), use_reentrant=True)
            right = third(trunk.to(self.homes[2]))
            (left.cpu().square().mean() + right.cpu().square().mean()).backward()

    def run_until_interrupted(self):
        print("training", flush=True)
        while self.position < 4 * CYCLE:
            self._operate()
            self.position += 1
        time.sleep(30)  # If this runs out, the interrupt was lost.

    def settle(self):
        """The interrupted operation must have happened entirely or not at all."""
        state = self.state()
        assert state in self.reference[self.position : self.position + 2], "torn"
        self.position += state != self.reference[self.position]
        if self.position == 4 * CYCLE:
            self.position = 0
            self._reset()

    def finish(self):
        while self.position < 4 * CYCLE:
            self._operate()
            self.position += 1
        return self.state() == self.reference[-1]


# The cell waits until all signals are sent: ipykernel hangs if one lands in its own reply code.
CELL = """account = None
try:
    training.run_until_interrupted()
except KeyboardInterrupt as stop:
    account = str(stop)
    wait_until(all_sent.exists)
"""


def soak(kernel, devices, interrupts, seed=0):
    """Returns how many interrupts landed where. Half go to traced cells, half to guarded ones."""
    chance, landings = random.Random(seed), Counter()

    def press(message):
        if message["msg_type"] == "stream" and "training" in message["content"]["text"]:
            time.sleep(chance.uniform(0, 0.04))
            kernel.manager.interrupt_kernel()
            if chance.random() < 0.3:
                landings["sent as pairs"] += 1
                time.sleep(chance.choice([0, 0.0002, 0.001]))
                kernel.manager.interrupt_kernel()
            all_sent.touch()

    with tempfile.TemporaryDirectory() as folder:
        all_sent = Path(folder) / "all sent"
        kernel.check(
            "from pathlib import Path\nfrom tests.support.soak import Training\n"
            "from tests.support.stopping import wait_until\n"
            f"training, all_sent = Training({devices!r}), Path({str(all_sent)!r})\n"
            "%autograd_guard on"
        )
        for number in range(interrupts):
            all_sent.unlink(missing_ok=True)
            heading = "%%backward_trace --quiet\n" if number % 2 else ""
            result = kernel.run(heading + CELL, on_message=press)
            assert result.ok or result.error == "KeyboardInterrupt", result.traceback
            account = kernel.eval("(training.settle(), account)[1]")
            assert account is not None or not result.ok, "lost"
            landings[" ".join((account or "").split()[:3]) or "elsewhere"] += 1
            landings["pairs that raised twice"] += not result.ok
    kernel.check("%autograd_guard off")
    assert kernel.eval("training.finish()")
    return landings
