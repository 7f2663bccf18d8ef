"""What the kernel and its child pass to each other, through files in a private folder."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._api.options import CellOptions
from .._model.records import Cell

Bundle = tuple[dict[str, Any], dict[str, Any]]
"""Data and metadata by MIME type."""


@dataclass(frozen=True)
class Job:
    cell: Cell
    source: str
    options: CellOptions
    earlier_cells: dict[str, tuple[Cell, list[str]]]
    """By file name, each with the lines that Python compiled."""
    has_simulated_devices: bool
    colors: str


@dataclass(frozen=True)
class Failure:
    type_name: str
    message: str
    pickled: bytes | None
    traceback: list[str]


@dataclass
class Result:
    displays: list[Bundle] = field(default_factory=list)
    value: Bundle | None = None
    failure: Failure | None = None


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.job, self.variables = path / "job", path / "variables"
        self.started, self.result = path / "started", path / "result"
        self.trace, self.records = path / "trace.json", path / "records"

    def graph(self, pass_number: int) -> Path:
        return self.path / f"pass-{pass_number}.json"


def write(path: Path, value: Job | Result) -> None:
    partial = path.with_suffix(".partial")
    partial.write_bytes(pickle.dumps(value))
    partial.replace(path)


def read(path: Path) -> Any:
    return pickle.loads(path.read_bytes())
