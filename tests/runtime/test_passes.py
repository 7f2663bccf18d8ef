"""Every way of calling the engine gives a true pass."""

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from tests.support.capabilities import CAN_READ_SAVED, unexpected
from tests.support.oracles import named, recorded, traced, walked

LEAF = "torch::autograd::AccumulateGrad"


def test_a_small_expression_matches_the_hand_calculation():
    a, b = torch.tensor([3.0, 4.0], requires_grad=True), torch.tensor(2.0, requires_grad=True)
    with am.record() as recording:
        product = a * b
        product.sum().backward()
    (run,) = recording.trace.passes
    assert (run.status, run.kind, run.parent) == ("completed", "backward", None)
    assert run.location.text == "product.sum().backward()"
    assert [node.name for node in run.nodes] == ["SumBackward0", "MulBackward0", LEAF, LEAF]
    assert run.edges == [(0, 1), (1, 2), (1, 3)]
    assert [node.grad_norm for node in run.nodes] == pytest.approx([1, 2**0.5, 8**0.5, 7])
    assert [node.parameter for node in run.nodes] == [None, None, "a", "b"]
    assert run.edge_values == [[1, 1], [2, 2], [7]]
    multiply = run.nodes[1]
    assert multiply.location.text == "product = a * b"
    assert multiply.location.file == __file__
    assert (multiply.device, multiply.shapes, multiply.dtypes) == ("cpu", ((2,),), ("float32",))
    assert multiply.saved_values == ({"self": [3, 4], "other": [2]} if CAN_READ_SAVED else None)
    assert multiply.grad_values == [[1, 1]]
    assert multiply.thread == run.thread == recording.trace.threads[0]
    assert run.handoffs == []
    assert unexpected(recording.trace.notices) == []


def test_pruned_nodes_are_shown_but_have_no_measurements():
    a, b = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    (run,) = traced(lambda: (a.sin() + b.cos()).sum().backward(inputs=[a])).passes
    assert named(run, "SinBackward0").ran
    skipped = named(run, "CosBackward0")
    assert skipped.ran is False
    assert {skipped.thread, skipped.start_ns, skipped.duration_ns, skipped.grad_norm} == {None}


def test_grad_runs_no_leaf():
    x = torch.ones(2, requires_grad=True)
    (run,) = traced(lambda: torch.autograd.grad(x.exp().sum(), x)).passes
    assert run.kind == "grad"
    assert [node.ran for node in run.nodes] == [True, True, False]


def test_several_roots_a_leaf_root_and_a_gradient_edge():
    x, w = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    edge = torch.autograd.graph.get_gradient_edge(x.tan())
    one = torch.ones(())
    (run,) = traced(lambda: torch.autograd.backward([x.sin(), w, edge], [one] * 3)).passes
    assert [run.nodes[root].name for root in run.roots] == ["SinBackward0", LEAF, "TanBackward0"]
    assert all(node.ran for node in run.nodes)


def test_nodes_made_by_create_graph_get_the_line_of_that_call():
    net, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.ones(2, 3, requires_grad=True)
    with am.record() as recording:
        out = net(x).sum()
        (slope,) = torch.autograd.grad(out, x, create_graph=True)
        penalty = slope.square().sum()
        penalty.backward()
    first, second = recording.trace.passes
    assert first.create_graph and not second.create_graph
    assert recorded(second) == walked(penalty)
    made = named(second, "TanhBackwardBackward0")
    assert made.location.text.startswith("(slope,) =")
    assert made.module == "net.1"
    assert named(second, "TanhBackward0").location.text == "out = net(x).sum()"


class Halve(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x / 2, x.argmax()

    @staticmethod
    def backward(ctx, gradient, _):
        return gradient / 2


halve = Halve.apply


def test_a_custom_function_gets_its_calling_line():
    x = torch.ones(3, requires_grad=True)
    with am.record() as recording:
        half, _ = halve(x.exp())
        half.sum().backward()
    node = named(recording.trace.passes[0], "HalveBackward")
    assert node.location.text == "half, _ = halve(x.exp())"
    assert node.shapes == ((3,), None)


def test_a_reentrant_checkpoint_gives_a_nested_pass():
    block, x = nn.Sequential(nn.Linear(4, 4), nn.GELU()), torch.ones(2, 4, requires_grad=True)
    with am.record() as recording:
        hidden = checkpoint(block, x, use_reentrant=True)
        hidden.sum().backward()
    outer, inner = recording.trace.passes
    assert inner.parent is outer
    caller = outer.nodes[inner.parent_node]
    assert caller.name == "CheckpointFunctionBackward"
    assert caller.start_ns < inner.start_ns < inner.start_ns + inner.duration_ns < caller.end_ns
    gelu = named(inner, "GeluBackward0")
    assert (gelu.module, gelu.location) == ("block.1", caller.location)
    assert caller.location.text.startswith("hidden = checkpoint")
    assert named(inner, "block.0.weight").ran
    assert [phase.kind for phase in recording.trace.phases] == ["forward", "backward"]


def test_our_work_in_a_nested_pass_is_not_in_its_callers_time():
    x = torch.ones(2, requires_grad=True)
    outer, inner = traced(
        lambda: checkpoint(torch.sin, x, use_reentrant=True).sum().backward()
    ).passes
    caller = outer.nodes[inner.parent_node]
    assert sum(node.duration_ns for node in inner.nodes) < caller.duration_ns
    assert caller.duration_ns < caller.end_ns - caller.start_ns


def test_a_plain_checkpoint_is_recomputed_only_once():
    calls = []

    def block(x):
        calls.append(1)
        return x.sin().cos()

    x = torch.ones(100, requires_grad=True)
    (run,) = traced(lambda: checkpoint(block, x, use_reentrant=False).sum().backward()).passes
    assert len(calls) == 2
    assert named(run, "CosBackward0").saved_bytes == (0 if CAN_READ_SAVED else None)


def test_a_node_shared_with_a_nested_pass_is_timed_in_each():
    w = torch.ones(2, requires_grad=True)

    def step():
        checkpoint(lambda x: x * w, w.exp(), use_reentrant=True).sum().backward()

    outer, inner = traced(step).passes
    assert inner.start_ns < named(inner, "w").start_ns < inner.start_ns + inner.duration_ns
    assert named(outer, "w").start_ns > inner.start_ns + inner.duration_ns


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.jacrev,
        torch.func.hessian,
        lambda f: torch.vmap(torch.func.grad(f)),
    ],
)
def test_torch_func(transform):
    def loss(x):
        return x.sin().sum()

    x = torch.randn(3, 2)
    with am.record() as recording:
        result = transform(loss)(x)
    assert torch.equal(result, transform(loss)(x))
    node = named(recording.trace.passes[0], "SinBackward0")
    assert node.ran and node.location.text == "return x.sin().sum()"
    assert unexpected(recording.trace.notices) == []


def test_a_graph_from_before_the_recording_has_unknown_lines():
    net = nn.Linear(2, 2)
    earlier = net(torch.ones(1, 2))
    trace = traced(lambda: earlier.sum().backward())
    (run,) = trace.passes
    old = named(run, "AddmmBackward0")
    assert (old.location, old.module, old.ran) == (None, None, True)
    assert named(run, "SumBackward0").location is not None
    assert named(run, "net.bias").module == "net"
    assert "before recording began" in unexpected(trace.notices)[0]


def test_a_failed_pass_marks_its_node():
    x = torch.ones(2, requires_grad=True)
    with pytest.raises(RuntimeError, match="inplace") as raised, am.record() as recording:
        x.cos().exp().add_(1).sum().backward()
    (run,) = recording.trace.passes
    assert run.status == "failed"
    assert run.error == recording.trace.error == f"RuntimeError: {raised.value}"
    failed = run.nodes[run.stopped_at]
    assert (failed.name, failed.ran, failed.duration_ns) == ("ExpBackward0", True, None)
    assert named(run, "CosBackward0").ran is False


def test_phases_follow_the_training_step():
    net = nn.Linear(2, 1)
    optimizer = torch.optim.Adam(net.parameters())
    with am.record() as recording:
        for _ in range(2):
            optimizer.zero_grad()
            net(torch.ones(2)).backward()
            optimizer.step()
    phases = recording.trace.phases
    assert [(p.kind, p.label) for p in phases] == [
        ("forward", None),
        ("backward", None),
        ("optimizer", "Adam"),
    ] * 2
    ends = [phase.start_ns + phase.duration_ns for phase in phases]
    assert all(end <= later.start_ns for end, later in zip(ends, phases[1:], strict=False))


def test_record_function_labels_reach_their_nodes():
    x = torch.ones(2, requires_grad=True)
    with am.record() as recording:
        with torch.profiler.record_function("encode"):
            code = x.sin()
        code.sum().backward()
    assert [node.region for node in recording.trace.passes[0].nodes] == [None, "encode", None]


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="torch has no TorchScript")
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_nodes_get_the_calling_line():
    scripted = torch.jit.script(nn.Linear(2, 2))
    with am.record() as recording:
        out = scripted(torch.ones(1, 2))
        out.sum().backward()
    node = named(recording.trace.passes[0], "AddmmBackward0")
    assert (node.location.text, node.module) == ("out = scripted(torch.ones(1, 2))", "scripted")


def test_light_reads_no_values():
    net = nn.Linear(2, 1)
    (run,) = traced(lambda: net(torch.ones(1, 2)).exp().backward(), light=True).passes
    assert {(node.grad_norm, node.saved_bytes, node.grad_values) for node in run.nodes} == {
        (None, None, None)
    }
    assert run.saved is None
    assert all(node.location and node.device and node.duration_ns for node in run.nodes)


def test_recordings_nest():
    x = torch.ones((), requires_grad=True)
    with am.record() as outer:
        x.sin().backward()
        with am.record(light=True) as inner:
            x.cos().backward()
        x.tan().backward()
    assert [run.nodes[0].name for run in inner.trace.passes] == ["CosBackward0"]
    lines = [run.nodes[0].location.text for run in outer.trace.passes]
    assert lines == ["x.sin().backward()", "x.cos().backward()", "x.tan().backward()"]


def test_a_recording_says_when_it_is_misused():
    with am.record() as recording, pytest.raises(RuntimeError, match="only after"):
        recording.trace  # noqa: B018
    with pytest.raises(RuntimeError, match="runs once"), recording:
        pass
