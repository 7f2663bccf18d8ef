"""The widget's Python side. test_lab.py follows it into the browser."""

import pytest
from traitlets import TraitError

from tests.render import examples


def test_it_opens_on_the_node_that_failed():
    assert examples.failed().widget().node.name == "SigmoidBackward0"


def test_another_pass_starts_afresh():
    trace = examples.checkpointed_steps()
    explorer = trace.widget()
    explorer.selected, explorer.step = 1, 2
    explorer.pass_index = -1
    assert (explorer.pass_index, explorer.node, explorer.step) == (len(trace.passes) - 1, None, 0)


def test_a_step_stays_in_range():
    explorer = examples.five_nodes().widget("replay")
    explorer.step = 99
    assert explorer.step == explorer.last_step == 6


def test_bad_values_are_named():
    explorer = examples.five_nodes().widget()
    with pytest.raises(TraitError, match="node 5: the pass has 5 nodes"):
        explorer.selected = 5
    with pytest.raises(TraitError, match="the trace has 1 pass"):
        explorer.pass_index = 1
    with pytest.raises(ValueError, match=r"no view 'grpah'\. The views are graph, timeline"):
        examples.five_nodes().widget("grpah")


def test_the_option_shows_the_widget_with_pictures_beside_it(kernel):
    result = kernel.check(
        "%backward_trace --widget torch.ones(2, requires_grad=True).sum().backward()"
    )
    data = result.displays[-1]
    assert "application/vnd.jupyter.widget-view+json" in data
    assert "data:image/png" in data["text/html"]
    assert data["text/plain"].startswith("1 backward pass")
