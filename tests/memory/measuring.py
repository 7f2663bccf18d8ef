"""Our account of a step."""

import torch

from tests.support import oracles


def traced(step, **options):
    trace = oracles.traced(step, memory=True, **options)
    assert not any("Could not" in x for x in trace.notices), trace.notices
    return trace


def followed(step, device="cpu"):
    return traced(step).memory[device]


def rise(memory):
    return memory.peak_bytes - memory.start_bytes


def size_of(tensors):
    return sum(x.nbytes for x in tensors if isinstance(x, torch.Tensor))
