"""Real traces, each made once in a process."""

import base64
import contextlib
import copy
import gzip
import json
from functools import cache

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from autograd_magic._model import NodeColumns
from benchmarks.workloads import WORKLOADS

AWKWARD = '</script><img src=x onerror="ran=1"> $\\frac{$ "q" ``` 模型'


@cache
def workload(name):
    model, step = WORKLOADS[name]()  # noqa: RUF059 - the trace names modules by this variable
    with am.record() as recording:
        step()
    return recording.trace


@cache
def five_nodes(light=False):
    x = torch.tensor(2.0, requires_grad=True)
    w = torch.tensor(3.0, requires_grad=True)
    with am.record(light=light) as recording:
        y = x * w + x * x
        y.backward()
    return recording.trace


@cache
def failed():
    net = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Sigmoid())
    with contextlib.suppress(RuntimeError), am.record() as recording:
        hidden = net(torch.randn(4, 8))
        hidden += 1
        hidden.sum().backward()
    return recording.trace


@cache
def checkpointed_steps():
    block, x = nn.Linear(64, 64), torch.randn(32, 64, requires_grad=True)
    with am.record() as recording:
        for _ in range(3):
            checkpoint(block, x, use_reentrant=True).square().mean().backward()
    return recording.trace


class _SendsNothing(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return None


@cache
def odd_gradients():
    fine, dead, broken, starved = (torch.zeros(3, requires_grad=True) for _ in range(4))
    with am.record() as recording:
        (fine + dead * 0 + (broken * 0).sqrt() + _SendsNothing.apply(starved)).sum().backward()
    return recording.trace


@cache
def awkward_names():
    net = nn.ModuleDict({AWKWARD: nn.Linear(2, 2)})
    with am.record() as recording:
        net[AWKWARD](torch.ones(2)).sum().backward()  # </script> $\frac{$ "q"
    trace = recording.trace
    trace.findings.append(am.Finding("graph-cut", "note", trace.passes[0].location, AWKWARD, "Fix"))
    trace.notices.append(AWKWARD)
    return trace


@cache
def long_chain(ops):
    x = torch.ones(2, requires_grad=True)
    with am.record() as recording:
        y = x
        for _ in range(ops // 2):
            y = (y * 1.01).tanh()
        y.sum().backward()
    return recording.trace


LONG_LOOP_GAPS = [
    "Passes 101 to 7,308: not kept",
    "Passes 7,311 to 9,900: not kept, 2,590 gave a leaf NaN or Inf",
]


@cache
def long_loop():
    """The gradient is NaN from step 7,310 on."""
    w = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=1e-4)
    with am.record() as recording:
        for step in range(1, 10_001):
            optimizer.zero_grad()
            (w * (step != 7_310)).sqrt().sum().backward()
            optimizer.step()
    return recording.trace


@cache
def unrecorded():
    """As a pass past the node limit arrives."""
    trace = copy.deepcopy(five_nodes())
    (run,) = trace.passes
    run.columns, run.saved, run.edge_values = NodeColumns([]), None, None
    run.edges, run.edge_slots, run.roots = [], [], []
    trace.notices.append("The graph is too large to record.")
    return trace


@cache
def no_backward():
    with am.record() as recording:
        torch.ones(2).sum()
    return recording.trace


def document_in(payload):
    return json.loads(gzip.decompress(base64.b64decode(payload["gzip"])))
