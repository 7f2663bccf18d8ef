import io
import random
import warnings

import matplotlib
import numpy as np
import pytest
import torch
from matplotlib.figure import Figure

from autograd_magic._render.output import notebook_output
from tests.render import examples
from tests.support.capabilities import needs_saved_tensors

PLOTS = ["graph", "timeline", "gradients", "memory"]


def texts(ax):
    return [text.get_text() for text in ax.texts]


@pytest.mark.parametrize("plot", [*PLOTS[:-1], pytest.param("memory", marks=needs_saved_tensors)])
def test_a_plot_draws_on_the_axes_given_or_on_its_own(plot):
    draw = getattr(examples.workload("gpt").plot, plot)
    ax = Figure().add_subplot()
    assert draw(ax=ax) is ax
    assert ax.patches or ax.collections or ax.lines
    assert draw()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("plot", PLOTS)
def test_dollars_in_names_are_not_mathematics(plot):
    image = io.BytesIO()
    getattr(examples.awkward_names().plot, plot)().savefig(image, format="png")
    assert image.getvalue()


def test_what_a_log_scale_cannot_show_is_marked():
    (ax,) = examples.odd_gradients().plot.gradients().axes
    key = [text.get_text() for text in ax.get_legend().get_texts()]
    assert (ax.get_yscale(), key) == ("log", ["norm", "zero", "NaN or Inf", "None"])


@needs_saved_tensors
def test_the_memory_plot_falls_from_all_that_was_saved_to_nothing():
    trace = examples.workload("gpt")
    held = trace.plot.memory().axes[0].lines[0].get_ydata()
    assert (held[0], held[-1]) == (sum(trace.passes[0].columns.saved_bytes), 0)


def test_a_plot_says_when_there_is_nothing_to_draw():
    light = examples.five_nodes(light=True).plot
    assert "not measure" in texts(light.gradients().axes[0])[0]
    assert "not measured" in texts(light.memory().axes[0])[0]
    assert "No backward pass" in texts(examples.no_backward().plot.graph().axes[0])[0]


def test_bad_arguments_are_named():
    plot = examples.five_nodes().plot
    with pytest.raises(IndexError, match="no pass_index 3: the trace has 1 pass"):
        plot.graph(pass_index=3)
    with pytest.raises(TypeError, match="ax must be one matplotlib Axes, not ndarray"):
        plot.memory(Figure().subplots(2))


def test_drawing_leaves_the_users_state_alone():
    def state():
        rngs = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return rngs, repr(matplotlib.rcParams), list(warnings.filters)

    trace = examples.awkward_names()
    style = {"text.usetex": True, "font.size": 30, "figure.constrained_layout.use": True}
    plain = notebook_output(trace, None)
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.simplefilter("error")
        before = state()
        assert notebook_output(trace, None) == plain
        assert state() == before


def test_in_a_notebook_a_plot_shows_once_and_pyplot_never_has_it(kernel):
    kernel.check("%backward_trace -o t --quiet torch.ones(2, requires_grad=True).sum().backward()")
    for before in ("", "import matplotlib.pyplot as plt; plt.close(plt.figure())\n"):
        result = kernel.check(f"{before}t.plot.graph()")
        assert "image/png" in result.contents("execute_result")[0]["data"]
        assert not result.displays
    assert kernel.eval("(t.plot.timeline() and plt.get_fignums())") == []
