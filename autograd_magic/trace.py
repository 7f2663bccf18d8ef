"""The trace that users hold: a thin face over the model and its renderers."""

import os
from pathlib import Path

from .model import TraceData
from .model.files import read_trace, write_atomically
from .render.exports import exporter_for


class Trace(TraceData):
    """All that one recording observed, as plain data: it holds no tensor and no autograd node."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the trace in the format that the suffix names, whole or not at all."""
        target = Path(path).expanduser()
        write_atomically(target, exporter_for(target)(self))


def load(path: str | os.PathLike[str]) -> Trace:
    """Reads a trace saved as `.json` or `.json.gz`. Needs no torch."""
    return Trace(**vars(read_trace(Path(path).expanduser())))
