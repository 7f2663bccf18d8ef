"""`trace.plot`. matplotlib is imported when the first plot is drawn."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from .._analysis.foldings import Foldings, main_pass
from .._model import Pass, TraceData
from .._render.boxes import pass_at
from .._render.legible import legible
from .._render.summary import NO_BACKWARD, numbered_label
from .._render.words import shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase


def _checked(ax: Axes | None) -> Axes | None:
    from matplotlib.axes import Axes

    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"ax must be one matplotlib Axes, not {type(ax).__name__}.")
    return ax


class Plots:
    """Each method draws on `ax` and returns it, or else returns a new figure.

    A new figure is unknown to pyplot. It shows as a cell's last expression, and has `savefig`.
    `pass_index` counts in `trace.passes`; the default is the pass on which the viewer opens.
    """

    def __init__(self, trace: TraceData) -> None:
        self._trace = legible(trace)
        self._foldings = Foldings(self._trace)

    def graph(self, ax: Axes | None = None, *, pass_index: int | None = None) -> Axes | FigureBase:
        """The graph, folded by module."""
        from .._render.plots.graph import draw_pass

        return self._draw(
            lambda run: draw_pass(self._trace, self._foldings, run, ax), ax, pass_index
        )

    def timeline(self, ax: Axes | None = None) -> Axes | FigureBase:
        """What each thread ran, over the whole trace."""
        from .._render.plots.timeline import draw_timeline

        return self._draw(lambda _: draw_timeline(self._trace, ax), ax, None)

    def gradients(
        self, ax: Axes | None = None, *, pass_index: int | None = None
    ) -> Axes | FigureBase:
        """The norm of each leaf's gradient."""
        from .._render.plots.canvas import LITERAL
        from .._render.plots.gradients import draw_gradients

        def draw(run: Pass) -> Axes:
            drawn = draw_gradients(self._foldings.whole(run).run, self._trace.light, ax)
            if len(self._trace.passes) > 1:
                title = shortened(numbered_label(run, self._trace), 70)
                drawn.set_title(title, loc="right", size=9, **LITERAL)
            return drawn

        return self._draw(draw, ax, pass_index)

    def memory(self, ax: Axes | None = None, *, pass_index: int | None = None) -> Axes | FigureBase:
        """All memory by category, if it was followed. Else, or for one pass, what was saved."""
        from .._render.plots.memory import draw_levels, draw_memory

        if self._trace.memory and pass_index is None:
            drawn = draw_levels(self._trace, _checked(ax))
            return ax or drawn.figure
        return self._draw(lambda run: draw_memory(run, ax), ax, pass_index)

    def training(self, ax: Axes | None = None) -> Axes | FigureBase:
        """Each step's loss, learning rate, gradient norm and update, with the findings marked."""
        from .._render.plots.training import draw_training

        return self._draw(lambda _: draw_training(self._trace, ax), ax, None)

    def _draw(
        self, draw: Callable[[Pass], Axes], ax: Axes | None, pass_index: int | None
    ) -> Axes | FigureBase:
        from .._render.plots.canvas import new_axes, show_message

        _checked(ax)
        if pass_index is not None:
            drawn = draw(pass_at(self._trace, pass_index))
        elif self._trace.passes:
            drawn = draw(main_pass(self._trace))
        else:
            drawn = show_message(ax or new_axes(6, 1), NO_BACKWARD)
        return ax or drawn.figure

    def __repr__(self) -> str:
        return "<Plots: call .graph(), .timeline(), .gradients(), .memory() or .training()>"
