"""The runs that the viewer and the pictures must do justice to."""

import torch
from torch import nn

from benchmarks.workloads import gpt
from tests.support import oracles


def traced(step, **options):
    torch.manual_seed(0)
    return oracles.traced(step, **options)


def _stage(before, after):
    return nn.Sequential(
        nn.Conv2d(before, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(),
        nn.Conv2d(after, after, 3, padding=1), nn.BatchNorm2d(after), nn.ReLU(),
    )  # fmt: skip


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        widths = 2, 4, 8, 16
        self.downs = nn.ModuleList(_stage(max(1, x // 2), x) for x in widths)
        self.pool, self.middle = nn.MaxPool2d(2), _stage(16, 32)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * x, x, 2, 2) for x in widths[::-1])
        self.decs = nn.ModuleList(_stage(2 * x, x) for x in widths[::-1])
        self.head = nn.Conv2d(2, 1, 1)

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(x := down(x))
            x = self.pool(x)
        x = self.middle(x)
        for up, dec in zip(self.ups, self.decs, strict=True):
            x = dec(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)


def unet():
    net = UNet()
    return traced(lambda: net(torch.randn(2, 1, 32, 32)).square().mean().backward())


def lstm(steps=150):
    cell, head = nn.LSTMCell(4, 8), nn.Linear(8, 1)

    def step():
        state, losses = None, []
        for frame in torch.randn(steps, 2, 4):
            state = cell(frame, state)
            losses.append(head(state[0]).square().mean())
        torch.stack(losses).mean().backward()

    return traced(step)


def checkpointed_gpt(is_reentrant=True, passes=1):
    model, step = gpt(12, 16, 64, (2, 8))
    if is_reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    return traced(lambda: [step() for _ in range(passes)])


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.floor = nn.Linear(4, 8), nn.Linear(8, 4), 1.0

    def forward(self, x):
        size = (self.up(x).square() * self.floor).sqrt()
        return x + 0.1 * self.down(size)


def nan_in_block_7(passes=1):
    model = nn.Sequential(*(Block() for _ in range(24)))

    def step():
        for number in range(1, passes + 1):
            model[7].floor = float(number < passes)
            model.zero_grad()
            model(torch.randn(2, 4)).square().mean().backward()

    return traced(step)


def nan_in_pass_30():
    cell = nn.RNNCell(3, 4)
    optimizer = torch.optim.SGD(cell.parameters(), 0.01)

    def step():
        for number in range(1, 51):
            state = None
            for frame in torch.randn(12 if number == 44 else 2 + number % 7, 2, 3):
                state = cell(frame, state)
            optimizer.zero_grad()
            (state.square().sum() * (number != 30)).sqrt().backward()
            optimizer.step()

    return traced(step)


def small_matrices():
    a, v = torch.tensor([[1.0, 2], [3, 4]], requires_grad=True), torch.tensor([0.5, 1])
    x = torch.tensor(1.5, requires_grad=True)
    return traced(lambda: ((a @ v.requires_grad_()).relu().mean() + x**3 + 2**x).backward())
