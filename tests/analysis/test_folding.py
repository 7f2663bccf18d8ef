import graphlib
import random

import pytest
import torch
from torch import nn

import autograd_magic as am
from autograd_magic._analysis.folding import Folding
from autograd_magic._analysis.groups import Group
from autograd_magic._analysis.totals import line_totals
from autograd_magic._render.boxes import flat_graph
from tests.render import examples


def labels(folding):
    return [group.label for group in folding.groups]


@pytest.mark.parametrize("name", ["lstm", "resnet", "gpt"])
def test_a_model_opens_with_a_readable_number_of_boxes(name):
    folding = Folding(examples.workload(name).passes[0])
    assert 10 <= len(folding.boxes(folding.opened())) <= 40


@pytest.mark.parametrize(
    ("name", "label"), [("gpt", "h x 4"), ("lstm", "model x 200"), ("resnet", "stages x 3")]
)
def test_repeats_fold(name, label):
    folding = Folding(examples.workload(name).passes[0])
    assert label.replace(" x ", " \N{MULTIPLICATION SIGN} ") in labels(folding)


def test_a_loop_folds_by_its_line():
    run = examples.long_chain(400).passes[0]
    line = run.nodes[5].location.line
    assert f"line {line} \N{MULTIPLICATION SIGN} 200" in labels(Folding(run))


def test_views_and_parameters_hang_on_their_op():
    run = examples.workload("gpt").passes[0]
    anchors = Folding(run).anchors
    weight = next(n for n in run.nodes if n.parameter == "model.transformer.h.0.mlp.c_fc.weight")
    host = run.nodes[anchors[weight.index]]
    assert (host.name, host.module) == ("AddmmBackward0", "model.transformer.h.0.mlp.c_fc")
    shown = {run.nodes[index].name for index in set(anchors)}
    assert not shown & {"UnsafeViewBackward0", "TBackward0", "torch::autograd::AccumulateGrad"}


def random_program(seed):
    dice = random.Random(seed)
    layers = nn.ModuleList(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(3))
    steps = [
        lambda a, b: a * b,
        lambda a, b: a + b.t(),
        lambda a, b: a.t().clone(),
        lambda a, b: a.view(16).view(4, 4),
        lambda a, b: a.sin(),
        lambda a, b: dice.choice(layers)(a),
    ]
    values = [torch.randn(4, 4, requires_grad=True) for _ in range(3)]
    with am.record() as recording:
        for _ in range(dice.choice([20, 80, 600])):
            values.append(dice.choice(steps)(values[-1].contiguous(), dice.choice(values)))
        # With `inputs`, some nodes do not run, and their order has to come from the graph.
        values[-1].sum().backward(inputs=[values[len(values) // 2]] if seed % 2 else None)
    return recording.trace.passes[0]


@pytest.mark.parametrize("seed", range(20))
def test_any_folding_keeps_every_node_and_makes_no_cycle(seed):
    run = random_program(seed)
    folding, dice = Folding(run), random.Random(seed)
    assert max(len(group.children) for group in folding.groups) <= 40
    for opened in (folding.opened(), {g for g in folding.groups if dice.random() < 0.7}):
        boxes = folding.boxes(opened)
        assert sorted(index for nodes in boxes.values() for index in nodes) == list(
            range(len(run.nodes))
        )
        assert not any(isinstance(box, Group) and box in opened for box in boxes)
        box_of = {index: box for box, nodes in boxes.items() for index in nodes}
        order = graphlib.TopologicalSorter()
        for source, target in run.edges:
            if box_of[source] != box_of[target] and "Accumulate" not in run.nodes[target].name:
                order.add(box_of[target], box_of[source])
        order.prepare()  # Raises on a cycle.


def test_the_boxes_add_up_to_the_pass():
    run = examples.workload("gpt").passes[0]
    boxes, _ = flat_graph(Folding(run))
    assert sum(box.total.host_ns for box in boxes) == sum(run.columns.duration_ns)


def test_a_nested_pass_is_not_counted_twice():
    trace = examples.checkpointed_steps()
    outer = sum(sum(run.columns.duration_ns) for run in trace.passes if run.parent is None)
    assert any(run.parent for run in trace.passes)
    assert sum(total.host_ns for total in line_totals(trace).values()) == outer


def test_memory_that_was_not_measured_sums_to_none():
    totals = line_totals(examples.five_nodes(light=True))
    assert [total.saved_bytes for total in totals.values()] == [None]


class UsesAHelper(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        return self.down(nn.Softsign()(self.up(x)))


def test_a_module_that_no_model_holds_does_not_cut_its_layer_in_two():
    net = nn.Sequential(*[UsesAHelper() for _ in range(5)])
    with am.record() as recording:
        net(torch.ones(4)).sum().backward()
    _, repeat = Folding(recording.trace.passes[0]).root.children
    assert [layer.label for layer in repeat.children] == [f"net.{n}" for n in (4, 3, 2, 1, 0)]
