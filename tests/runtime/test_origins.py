"""Each node has the line that made it, or none."""

import queue
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import autograd_magic as am
from autograd_magic._torch.creation import next_sequence_number
from tests.support.capabilities import unexpected
from tests.support.oracles import named, traced

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 2


def texts(run):
    return {node.name: node.location and node.location.text for node in run.nodes}


def on_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def renumbered(loss, first):
    """As if its thread had counted as far as ours, whatever earlier tests have made."""
    nodes = [loss.grad_fn]
    for node in nodes:
        nodes += [x for x, _ in node.next_functions if x is not None and x.next_functions]
    for number, node in enumerate(reversed(nodes), first):
        node._set_sequence_nr(number)
    return loss


@pytest.mark.parametrize("keep_ours", [True, False])
@pytest.mark.parametrize("anomaly", [True, False])
def test_the_same_ops_from_another_thread_do_not_take_our_lines(keep_ours, anomaly):
    net, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.ones(1, 3)
    with torch.autograd.set_detect_anomaly(anomaly):
        theirs = on_new_thread(lambda: net(x).sum())
        with am.record() as recording:
            first = next_sequence_number()
            ours = [net(x).sum()]
            if not keep_ours:
                ours.clear()
            renumbered(theirs, first).backward()
    (run,) = recording.trace.passes
    assert {node.location for node in run.nodes} == {None}
    assert {node.module for node in run.nodes if not node.parameter} == {None}
    assert "no line" in unexpected(recording.trace.notices)[0]


def test_our_nodes_keep_their_lines_beside_a_thread_that_we_do_not_see():
    w, jobs, results = torch.ones(3, requires_grad=True), queue.SimpleQueue(), queue.SimpleQueue()
    worker = threading.Thread(target=lambda: results.put((jobs.get() * 1).sqrt().log()))
    worker.start()
    with am.record() as recording:
        first = next_sequence_number()
        hidden = w.exp()
        jobs.put(hidden)
        theirs = results.get(timeout=60)
        theirs.grad_fn._set_sequence_nr(first)
        Double.apply(theirs).sum().backward()
    worker.join()
    found = texts(recording.trace.passes[0])
    assert found["ExpBackward0"] == "hidden = w.exp()"
    assert found["DoubleBackward"] == "Double.apply(theirs).sum().backward()"
    assert found["LogBackward0"] is found["SqrtBackward0"] is found["MulBackward0"] is None


def test_a_foreign_node_does_not_pass_for_an_inner_node_or_a_custom_one():
    w, layer = torch.ones(1, 3, requires_grad=True), nn.Linear(3, 3)
    theirs = on_new_thread(lambda: w.exp().sum())
    with am.record() as recording:
        first = next_sequence_number()
        layer(Double.apply(w))
        renumbered(theirs, first).backward()
    assert set(texts(recording.trace.passes[0]).values()) == {None}


@pytest.mark.parametrize("run", [lambda work: work(), on_new_thread])
def test_assignments_have_their_lines_on_any_thread(run):
    def step():
        buffer = torch.zeros(2, 3)
        buffer[0][1:] = w[1:]
        buffer.sum().backward()

    w = torch.ones(3, requires_grad=True)
    trace = traced(lambda: run(step))
    assert texts(trace.passes[0])["torch::autograd::CopySlices"] == "buffer[0][1:] = w[1:]"
    assert unexpected(trace.notices) == []


def test_tags_are_not_on_the_nodes_and_keep_none_alive():
    w = torch.ones(3, requires_grad=True)
    with am.record():
        hidden = Double.apply(w)
        function = weakref.ref(hidden.grad_fn)
        assert hidden.exp().grad_fn.metadata == {}
        for _ in range(5000):
            hidden = hidden + 1
        hidden.sum().backward()
        del hidden
        assert function() is None


def third_derivative(device="cpu"):
    net = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 1))
    net, at = net.to(device), torch.rand(16, 2, device=device, requires_grad=True)
    (slope,) = torch.autograd.grad((net(at) * at * at).sum(), at, create_graph=True)
    (bend,) = torch.autograd.grad(slope[:, 0].sum(), at, create_graph=True)
    bend.square().mean().backward()


def gradient_of_accumulated_gradients(device="cpu"):
    w = torch.rand(3, device=device, requires_grad=True)
    for _ in range(2):
        hidden = w.sin()
        hidden.register_hook(lambda gradient: gradient.tanh())
        (hidden * hidden * w).sum().backward(create_graph=True)
    penalty, w.grad = w.grad.square().sum(), None
    penalty.backward()


@pytest.mark.parametrize("run", [lambda work: work(), on_new_thread])
@pytest.mark.parametrize("step", [third_derivative, gradient_of_accumulated_gradients])
def test_all_that_a_pass_makes_has_the_line_of_its_call(step, run):
    trace = traced(lambda: run(step))
    sums = [node for node in trace.passes[-1].nodes if node.name == "AddBackward0"]
    assert sums and all("create_graph=True" in node.location.text for node in sums)
    assert unexpected(trace.notices) == []


def test_all_that_a_device_thread_makes_has_a_line(sim_kernel):
    sim_kernel.check("""
from tests.runtime import test_origins as steps
for step in (steps.third_derivative, steps.gradient_of_accumulated_gradients):
    assert steps.traced(lambda: step("sim:0")).notices == []
""")


@pytest.mark.parametrize(
    ("function", "names"),
    [
        (lambda t: (t, t.sin()), ["AccumulateGrad", "SinBackward0"]),
        (lambda t: (t.sin(), t, t), ["AccumulateGrad", "SinBackward0"]),
        (lambda t: t, ["AccumulateGrad"]),
    ],
)
def test_vjp_of_a_function_that_returns_its_input(function, names):
    def step():
        outputs, pull_back = torch.func.vjp(function, torch.ones(2))
        return pull_back(outputs)

    with am.record() as recording:
        found = step()
    torch.testing.assert_close(found, step(), rtol=0, atol=0)
    run = recording.trace.passes[0]
    assert sorted(node.name.rpartition(":")[2] for node in run.nodes) == names
    assert not [notice for notice in recording.trace.notices if "Could not" in notice]


@pytest.mark.parametrize("transform", [torch.func.jacrev, torch.func.hessian])
@pytest.mark.parametrize("around", [lambda f: f, torch.func.vmap])
def test_other_transforms_of_the_identity(transform, around):
    trace = traced(lambda: around(transform(lambda t: (t, t.sin())))(torch.ones(2, 2)))
    assert named(trace.passes[0], "SinBackward0").ran
    assert not [notice for notice in trace.notices if "Could not" in notice]


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_mkldnn])
def test_a_root_that_is_a_leaf_with_no_views(convert):
    leaf = convert(torch.ones(4)).requires_grad_()
    trace = traced(lambda: leaf.backward(leaf.detach()))
    assert named(trace.passes[0], "leaf").grad_norm == 2


def test_a_root_that_is_a_leaf_in_inference_mode():
    leaf = torch.ones((), requires_grad=True)
    with am.record() as recording, torch.inference_mode():
        leaf.backward()
    assert named(recording.trace.passes[0], "leaf").ran
