"""Shows a trace in IPython."""

from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython
from IPython.display import display

from ._model import TraceData
from ._render.output import built_script, notebook_output
from ._render.text import as_text
from .nbval_plugin import OUTPUT_MARK, PROGRESS_MARK

if TYPE_CHECKING:
    from ._explorer import Explorer

__all__: list[str] = []  # Users come through `Trace` and the magics.

Bundle = tuple[dict[str, Any], dict[str, Any]]


def _text_only() -> bool:
    shell: Any = get_ipython()
    return shell is not None and "text/html" not in shell.display_formatter.active_types


def _carries_the_viewer() -> bool:
    shell: Any = get_ipython()
    magics = shell and shell.magics_manager.registry.get("AutogradMagics")
    return magics is None or bool(magics._carries_the_viewer())


def mime_bundle(trace: TraceData, view: str | None = None) -> Bundle:
    """An output's data and metadata. A terminal saves nothing to compare, so its text has times."""
    if _text_only():
        return {"text/plain": as_text(trace, view=view, measured=True)}, {}
    return notebook_output(trace, view, _carries_the_viewer()), {OUTPUT_MARK: {}}


def _show_stand_in() -> None:
    """A converter stores a widget's state, and then shows nothing of it without the network.

    It is told from a person's front end by its taking no input.
    """
    shell: Any = get_ipython()
    request = shell.get_parent() if hasattr(shell, "kernel") else {}
    if request.get("content", {}).get("allow_stdin") is False:
        data = {"text/html": f"<script>{built_script('standIn.js')}</script>", "text/plain": ""}
        display(data, metadata={PROGRESS_MARK: {}}, raw=True)


def explorer(trace: TraceData, view: str | None = None) -> "Explorer":
    from ._explorer import Explorer  # anywidget is slow to import.

    widget = Explorer(trace, view)
    _show_stand_in()
    return widget


def show(trace: TraceData, *, view: str | None = None, widget: bool = False) -> None:
    """Displays the saved view, or with `widget` the live explorer, opened on `view`."""
    if widget and not _text_only():
        display(explorer(trace, view))
    else:
        data, metadata = mime_bundle(trace, view)
        display(data, metadata=metadata, raw=True)
