"""Widgets that keep updating while the kernel is busy: progress, and the list of threads."""

import sys
import threading
from collections.abc import Callable
from html import escape
from typing import TYPE_CHECKING, Any

import ipywidgets
from IPython.display import DisplayHandle, display

from .._model.text import legible_message
from .._render.output import LIVE_TYPE
from .._render.sparkline import sparkline
from ..nbval_plugin import PROGRESS_MARK

if TYPE_CHECKING:
    from .._stop.status import Progress, ProgressDisplay

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_REFRESH_SECONDS = 0.5
_OF_PROGRESS: dict[str, Any] = {"raw": True, "metadata": {PROGRESS_MARK: {}}}


def _view_only(widget: Any) -> dict[str, Any]:
    """Without the text form that nbval would compare."""
    view = {"version_major": 2, "version_minor": 0, "model_id": widget.model_id}
    return {_WIDGET_VIEW: view, LIVE_TYPE: {}}


def _close_all(*widgets: Any) -> None:
    for widget in widgets:
        for part in (widget, widget.layout, getattr(widget, "style", None)):
            if part is not None:
                part.close()


class _ProgressBar:
    def __init__(self) -> None:
        self._handle: DisplayHandle | None = None

    def _open(self) -> None:
        self._bar = ipywidgets.IntProgress(layout={"flex": "none", "width": "160px"})
        self._label = ipywidgets.HTML(layout={"flex": "1", "overflow": "hidden"})
        # A click is queued until the cell ends, so only our JupyterLab extension can serve the
        # button. It shows the button and hides the hint.
        stop = ipywidgets.Button(description="Stop", layout={"display": "none", "width": "auto"})
        hint = ipywidgets.HTML("Interrupt the kernel to stop safely.")
        stop.add_class("autograd-magic-stop")
        hint.add_class("autograd-magic-stop-hint")
        self._label.add_class("mathjax_ignore")
        self._box = ipywidgets.HBox([self._bar, self._label, stop, hint])
        self._findings = ipywidgets.HTML().add_class("mathjax_ignore")
        self._whole = ipywidgets.VBox([self._box, self._findings])
        self._handle = display(_view_only(self._whole), display_id=True, **_OF_PROGRESS)

    def update(self, progress: "Progress") -> None:
        from .._stop.status import finding_line

        if self._handle is None:
            self._open()
        curve = sparkline(progress.losses)
        self._bar.max, self._bar.value = max(progress.total, 1), progress.done
        self._label.value = f'<div style="white-space:nowrap">{curve}{escape(progress.text)}</div>'
        lines = (escape(legible_message(finding_line(finding))) for finding in progress.findings)
        self._findings.value = "".join(f'<div style="line-height:1.4">{x}</div>' for x in lines)

    def close(self) -> None:
        if self._handle is not None:
            # An output with nothing at all makes nbconvert warn, and myst-nb draws a box for text.
            self._handle.update({"text/html": "", "text/plain": ""}, **_OF_PROGRESS)
            _close_all(*self._box.children, self._box, self._findings, self._whole)


def progress_display(shell: Any) -> "ProgressDisplay | None":
    if hasattr(shell, "kernel"):
        return _ProgressBar()
    from .._stop.terminal import ProgressLines

    return ProgressLines() if sys.stderr.isatty() else None


class LiveThreads:
    """Updates from a thread of its own, until it is stopped."""

    def __init__(self, html: Callable[[bool], str]) -> None:
        """`html` is told whether to list the kernel's own threads."""
        self._html = html
        self._stopping = threading.Event()
        self._table = ipywidgets.HTML(html(False))
        # A fold in the table itself would close at each update.
        self._all = ipywidgets.Checkbox(description="The kernel's own threads too", indent=False)
        self._button = ipywidgets.Button(description="Stop updating")
        self._button.on_click(lambda _: self.stop())
        self.widget = ipywidgets.VBox([self._table, self._all, self._button], _view_count=0)
        self.widget.observe(self._views_changed, "_view_count")
        self._thread = threading.Thread(target=self._run, name="autograd_magic live", daemon=True)
        self._thread.start()

    def show(self) -> None:
        text = "The process's threads, updating live. Run the cell again to see them."
        display({**_view_only(self.widget), "text/plain": text}, raw=True)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()
        self._button.disabled = True

    def _views_changed(self, change: Any) -> None:
        if change["old"] and not change["new"]:  # Its cell was cleared.
            self.stop()

    def _run(self) -> None:
        while not self._stopping.wait(_REFRESH_SECONDS) and self.widget.comm is not None:
            self._table.value = self._html(self._all.value)
