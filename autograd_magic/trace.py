"""The trace that users hold: a thin face over the model and its renderers."""

import os
from pathlib import Path

from .model import TraceData
from .model.files import read_trace, write_atomically
from .render.exports import exporter_for
from .render.summary import headline
from .render.text import as_text


class Trace(TraceData):
    """All that one recording observed, as plain data: it holds no tensor and no autograd node."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trace in the format that the suffix names, whole or not at all."""
        target = Path(path).expanduser()
        write_atomically(target, exporter_for(target)(self))

    def __repr__(self) -> str:
        return f"<Trace: {headline(self, measured=False)}>"

    def __str__(self) -> str:
        return as_text(self)

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> object:
        from .widgets import mime_bundle

        return mime_bundle(self)


def load(path: str | os.PathLike[str]) -> Trace:
    """Reads a trace saved as `.json` or `.json.gz`. Needs no torch."""
    return Trace(**vars(read_trace(Path(path).expanduser())))
