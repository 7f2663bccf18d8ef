import torch
from torch import nn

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
    w, data = torch.ones(2, requires_grad=True), torch.ones(500)
    (run,) = traced(lambda: (w * data[:2]).sum().backward()).passes
    assert total(run) == 2000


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
