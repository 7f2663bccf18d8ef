import numpy
import pytest
import torch
from torch import nn
from torch.utils import checkpoint as checkpoints
from torch.utils.checkpoint import checkpoint

from tests.support.capabilities import needs_saved_tensors
from tests.support.oracles import named, traced

pytestmark = needs_saved_tensors


def total(run):
    return sum(node.saved_bytes for node in run.nodes)


def test_a_storage_counts_once_and_is_released_by_its_last_user():
    w = torch.ones(1000, requires_grad=True)

    def step():
        hidden = w.exp()
        (hidden.sin() + hidden.view(10, 100).cos().flatten()).sum().backward()

    (run,) = traced(step).passes
    first_to_save = named(run, "ExpBackward0")
    assert total(run) == first_to_save.saved_bytes == 4000
    (storage,) = run.saved
    assert (storage.node, storage.nbytes) == (first_to_save.index, 4000)
    assert storage.released_ns == first_to_save.end_ns


def test_parameters_are_left_out_even_when_frozen():
    net = nn.Sequential(nn.Linear(50, 20), nn.Linear(20, 30).requires_grad_(False))
    (run,) = traced(lambda: net(torch.ones(4, 50)).sum().backward()).passes
    assert total(run) == 4 * 50 * 4


def test_a_small_view_holds_its_whole_storage():
    w = torch.ones(2, requires_grad=True)
    (run,) = traced(lambda: (w * torch.ones(500)[:2]).sum().backward()).passes
    assert total(run) == 2000


ALIASES = {
    "itself": lambda data: data,
    "slice": lambda data: data[:2],
    "view of a view": lambda data: data.t()[1:].t()[3],
    "detach": lambda data: data.detach()[:2],
    "data": lambda data: data.data,
    "numpy": lambda data: torch.from_numpy(data.numpy()[:2]),
    "dlpack": lambda data: torch.from_dlpack(data),
    "set_": lambda data: torch.empty(0).set_(data),
    "expand": lambda data: data[:1].expand(7, -1),
}


@pytest.mark.parametrize("alias", ALIASES)
@pytest.mark.parametrize("hooks", [None, (torch.Tensor.detach, lambda packed: packed)])
def test_what_the_user_holds_anyway_is_not_charged(alias, hooks):
    def step(source):
        with torch.autograd.graph.saved_tensors_hooks(*hooks) if hooks else torch.enable_grad():
            loss = (w * ALIASES[alias](source())).sum()
        loss.backward()

    w, data = torch.ones((), requires_grad=True), torch.ones(100, 5)
    (run,) = traced(lambda: step(lambda: data)).passes
    assert (total(run), run.saved) == (0, [])
    if alias not in ("numpy", "dlpack"):
        assert total(traced(lambda: step(data.clone)).passes[0]) == 2000


def test_an_array_a_buffer_and_a_frozen_weight_made_in_the_recording_are_not_charged():
    def loop():
        array, norm = numpy.ones((1000, 4), "f4"), nn.BatchNorm1d(4).eval().requires_grad_(False)
        data = torch.ones(1000, 4)
        for start in (0, 8):
            hidden = w * torch.as_tensor(array[start : start + 8]) * norm.weight.data
            (norm(hidden) * data[start : start + 8]).sum().backward()

    w = torch.ones((), requires_grad=True)
    assert [total(run) for run in traced(loop).passes] == [8 * 4 * 4] * 2


def test_a_buffer_that_the_step_writes_to_is_not_charged():
    def step():
        rows[0] = w
        sums.add_(w).relu_()
        (rows.sin() + sums.sin() + (w * torch.ones(500)).relu_()).sum().backward()

    w, rows, sums = torch.ones((), requires_grad=True), torch.zeros(500), torch.zeros(500)
    (run,) = traced(step).passes
    assert [storage.nbytes for storage in run.saved] == [2000, 2000]
    assert {run.nodes[x.node].name for x in run.saved} == {"MulBackward0", "ReluBackward0"}


def test_features_from_before_the_recording_are_not_charged():
    w = torch.ones(1000, requires_grad=True)
    features = w + 1
    assert total(traced(lambda: features[:2].sin().sum().backward()).passes[0]) == 0


def test_masks_and_indices_that_an_op_made_are_charged():
    def step():
        hidden = nn.functional.dropout(w)
        (hidden.max(0).values + hidden[:, 0].masked_fill(w[:, 0] > 0, 0).sum()).sum().backward()

    w = torch.ones(10, 25, requires_grad=True)
    assert sorted(storage.nbytes for storage in traced(step).passes[0].saved) == [10, 200, 1000]


def test_a_constant_under_a_transform_is_not_charged():
    data = torch.ones(500)
    step = torch.func.grad(lambda w: (w * data + w * data[:1] + w * data.clone()).sum())
    assert total(traced(lambda: step(torch.ones(()))).passes[0]) == 2000


def block(x, more=0):
    return (x.exp() + more).tanh().sin()


def kept(function, *args, **kwargs):
    return checkpoint(function, *args, use_reentrant=False, **kwargs)


@pytest.mark.parametrize(
    ("forward", "nbytes"),
    [
        (lambda w, data: kept(block, w + 1), 4000),
        (lambda w, data: checkpoint(block, w + 1, use_reentrant=True), 4000),
        (lambda w, data: kept(block, w + 1, data), 4000),
        (lambda w, data: kept(block, w + 1, data.clone()), 8000),
        (lambda w, data: kept(block, w, more=w + 1), 4000),
        (lambda w, data: kept(lambda pair: block(*pair), [w + 1, data.clone()]), 8000),
        (lambda w, data: kept(block, kept(block, w + 1)), 8000),
        (lambda w, data: kept(lambda x: kept(block, x + 1), w + 1), 4000),
    ],
)
def test_a_checkpoint_keeps_its_inputs(forward, nbytes):
    w, data = torch.ones(1000, requires_grad=True), torch.ones(1000)
    run = traced(lambda: forward(w, data).sum().backward()).passes[0]
    assert total(run) == nbytes
    assert all(storage.released_ns for storage in run.saved)


def test_what_a_selective_checkpoint_keeps_is_unknown():
    def contexts():
        return checkpoints.create_selective_checkpoint_contexts([torch.ops.aten.exp.default])

    w = torch.ones(1000, requires_grad=True)
    (run,) = traced(lambda: kept(block, w + 1, context_fn=contexts).sum().backward()).passes
    assert named(run, "ExpBackward0").saved_bytes is None


def test_on_a_simulated_device(sim_kernel):
    sim_kernel.check("""
from tests.probes.test_saved_memory import ALIASES, total, traced
w, data = torch.ones((), device="sim:0", requires_grad=True), torch.ones(100, 5, device="sim:0")
for name in ("itself", "slice", "detach", "data"):
    def charged(source):
        return total(traced(lambda: (w * ALIASES[name](source())).sum().backward()).passes[0])
    assert (found := (charged(lambda: data), charged(data.clone))) == (0, 2000), (name, found)
""")


def test_a_retained_graph_releases_nothing():
    w = torch.ones(10, requires_grad=True)
    (run,) = traced(lambda: w.exp().sum().backward(retain_graph=True)).passes
    assert [storage.released_ns for storage in run.saved] == [None]


def test_what_a_pack_hook_hides_is_unknown_and_is_not_unpacked():
    class Box:
        def __init__(self, tensor):
            self.tensor = tensor.detach()

    def unpack(box):
        unpacked.append(box)
        return box.tensor

    def step():
        with torch.autograd.graph.saved_tensors_hooks(Box, unpack):
            hidden = w.exp()
        hidden.sum().backward()

    unpacked, w = [], torch.ones(10, requires_grad=True)
    (run,) = traced(step).passes
    assert named(run, "ExpBackward0").saved_bytes is None
    assert len(unpacked) == 1
