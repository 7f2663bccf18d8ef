"""The memory that a graph saved for backward, as the pass frees it."""

from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter

from ..._analysis.memory import held_over_time
from ..._model import Pass
from .. import words
from .canvas import BLUE, new_axes, show_message, tidy


def draw_memory(run: Pass, ax: Axes | None = None) -> Axes:
    ax = ax or new_axes(9, 3.6)
    points = held_over_time(run)
    if points is None:
        return show_message(ax, "Saved memory was not measured.")
    times = [(time - run.start_ns) / 1e6 for time, _ in points]
    held = [nbytes for _, nbytes in points]
    ax.fill_between(times, held, step="post", color=BLUE, alpha=0.18, lw=0)
    ax.step(times, held, where="post", color=BLUE)
    ax.margins(x=0)
    ax.set_ylim(0, max(held[0], 1) * 1.06)
    ax.yaxis.set_major_formatter(FuncFormatter(lambda nbytes, _: words.size(nbytes)))
    ax.set(xlabel="milliseconds into the pass", ylabel="saved tensors still held")
    ax.set_title(f"{words.size(held[0])} saved, {words.size(held[-1])} left afterwards", loc="left")
    tidy(ax)
    return ax
