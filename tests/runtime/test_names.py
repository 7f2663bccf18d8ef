import types
import weakref

import torch
from torch import nn

import autograd_magic as am
from tests.support.oracles import named, traced


def parameters(trace):
    return {node.parameter for run in trace.passes for node in run.nodes} - {None}


def test_a_loop_variable_does_not_rename_its_layer():
    layers = nn.ModuleList(nn.Linear(2, 2, bias=False) for _ in range(2))
    with am.record() as recording:
        hidden = torch.ones(1, 2)
        for layer in layers:
            hidden = layer(hidden)
        weight = layers[0].weight
        (hidden + weight).sum().backward()
    assert parameters(recording.trace) == {"layers.0.weight", "layers.1.weight"}
    modules = [n.module for n in recording.trace.passes[0].nodes if n.name == "MmBackward0"]
    assert modules == ["layers.1", "layers.0"]


def test_containers_and_attributes_lead_to_names():
    nets = [nn.Linear(1, 1, bias=False)]
    weights = {"scale": torch.ones(1, requires_grad=True)}
    agent = types.SimpleNamespace(actor=nn.Linear(1, 1, bias=False))
    trace = traced(lambda: agent.actor(nets[0](weights["scale"])).backward())
    assert parameters(trace) == {"nets[0].weight", "weights['scale']", "agent.actor.weight"}


def test_a_module_without_a_variable_goes_by_its_class():
    x = torch.ones(2, requires_grad=True)
    (run,) = traced(lambda: nn.Sequential(nn.Tanh())(x).sum().backward()).passes
    assert named(run, "TanhBackward0").module == "Sequential.0"


def test_the_line_is_the_innermost_of_the_users_own():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(2, 2))

        def forward(self, x):
            hidden = self.inner(x)
            return hidden.relu()

    block = Block()
    (run,) = traced(lambda: block(torch.ones(1, 2)).sum().backward()).passes
    linear, relu = named(run, "AddmmBackward0"), named(run, "ReluBackward0")
    assert (linear.module, linear.location.text) == ("block.inner.0", "hidden = self.inner(x)")
    assert (relu.module, relu.location.text) == ("block", "return hidden.relu()")
    assert named(run, "SumBackward0").module is None


def test_looking_for_names_runs_no_user_code_and_keeps_no_variable_alive():
    class Touchy:
        def __getattribute__(self, name):
            touched.append(name)
            return object.__getattribute__(self, name)

    touched = []
    touchy = Touchy()  # noqa: F841
    w, big = torch.ones((), requires_grad=True), torch.ones(10)
    with am.record() as recording:
        w.sin().backward()
        alive = weakref.ref(big)
        del big
        freed = alive() is None
    assert parameters(recording.trace) == {"w"}
    assert freed
    assert touched == []
