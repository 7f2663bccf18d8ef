"""Each leaf's gradient norm on a log scale, with what a log scale cannot show set beside it."""

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from ..._analysis.gradients import is_on_meta, named_leaves
from ..._analysis.order import backward_order
from ..._model import Node, Pass
from .. import words
from ..summary import NOT_RECORDED
from .canvas import (
    BLUE,
    GREY,
    LITERAL,
    OFF_SCALE,
    legend_above,
    new_axes,
    off_scale_band,
    show_message,
    tidy,
)

_MAX_LABELS = 30
_OFF_SCALE = {**OFF_SCALE, "None": ("s", GREY, 0.03), "not run": ("_", GREY, 0.03)}


def _state(leaf: Node) -> str:
    if leaf.grad_norm is None:
        return "not run" if leaf.ran is False else "None"
    return off_scale_band(leaf.grad_norm, is_log=True) or "norm"


def draw_gradients(run: Pass, light: bool, ax: Axes | None = None) -> Axes:
    ax = ax or new_axes(9, 4.8)
    if light:
        return show_message(ax, "A light trace does not measure gradients.")
    if is_on_meta(run):
        return show_message(ax, "Gradients on the meta device have no values to measure.")
    named = list(named_leaves(run, backward_order(run)).items())[::-1]
    leaves = [run.nodes[index] for _, index in named]
    if not leaves:
        return show_message(ax, "This pass has no leaves." if run.nodes else NOT_RECORDED)

    states = [_state(leaf) for leaf in leaves]
    key: dict[str, Artist] = {}
    measured = [at for at, state in enumerate(states) if state == "norm"]
    if measured:
        norms = [leaves[at].grad_norm or 0 for at in measured]
        (key["norm"],) = ax.plot(measured, norms, "o", color=BLUE, markersize=5)
        ax.set_yscale("log")
        ax.set_ylim(min(norms) / 4, max(norms) * 4)
    else:
        ax.set_yticks([])
    for state, (marker, colour, height) in _OFF_SCALE.items():
        if spots := [at for at, its_state in enumerate(states) if its_state == state]:
            (key[state],) = ax.plot(
                spots, [height] * len(spots), marker, c=colour, transform=ax.get_xaxis_transform()
            )

    stride = (len(named) - 1) // _MAX_LABELS + 1
    ticks = range(0, len(named), stride if stride == 1 else stride | 1)  # Or all might be biases.
    names = words.without_common_start([name for name, _ in named])
    labels = [words.both_ends(names[at], 36) for at in ticks]
    ax.set_xticks(ticks, labels, rotation=45, ha="right", rotation_mode="anchor", size=8, **LITERAL)
    ax.set(xlim=(-0.7, len(named) - 0.3), ylabel="gradient norm (L2)")
    ax.set_xlabel("leaves, from the input to the loss")
    ax.grid(axis="y", alpha=0.25)
    tidy(ax)
    if set(key) != {"norm"}:
        legend_above(ax, key)
    return ax
