"""A cell that defines a layer whose backward dies."""

DEFINITIONS = """\
import ctypes, os, signal, torch
from torch import nn

class Die(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        die()
        return gradient

class Fragile(nn.Module):
    def forward(self, x):
        return Die.apply(x)

net = nn.Sequential(nn.Linear(3, 5), Fragile(), nn.Linear(5, 1))
"""
FORWARD_LINE = 16
SEGFAULT = "die = lambda: ctypes.string_at(0)"
