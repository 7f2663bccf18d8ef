"""Which file names stand for cells, and the execution count of each.

IPython keeps that map from version 8 on. Before, it kept only the text of each file, so the count
is found by looking for that text among the cells that were typed.
"""

import linecache
from collections import deque
from collections.abc import Iterator
from typing import Any

from .._model.records import Cell
from .lines import aligned

unlisted_cells: deque[tuple[int, str]] = deque(maxlen=1000)
"""The count and text of those that IPython keeps out of its history: under nbval, all of them."""

# Running a cell again makes a new entry under the same name, so a count holds for one entry.
_worked_out: dict[str, tuple[object, int | None]] = {}


def _shells_counts(shell: Any) -> dict[str, int] | None:
    return getattr(shell.compile, "_filename_map", None)


def _shells_texts() -> dict[str, Any]:
    return getattr(linecache, "_ipython_cache", {})


def cell_files(shell: Any) -> list[str]:
    return list(_shells_counts(shell) or _shells_texts())


def count_of(shell: Any, file: str) -> int | None:
    """`None` for a file that is no cell."""
    if (counts := _shells_counts(shell)) is not None:
        return counts.get(file)
    entry = _shells_texts().get(file)
    if entry is None:
        return None
    if file not in _worked_out or _worked_out[file][0] is not entry:
        _worked_out[file] = entry, _count_by_text(shell, file, "".join(entry[2]))
    return _worked_out[file][1]


def set_count(shell: Any, file: str, count: int) -> None:
    """For a file whose lines are in `linecache`."""
    if (counts := _shells_counts(shell)) is not None:
        counts[file] = count
    else:
        _shells_texts()[file] = linecache.cache[file]
        _worked_out[file] = linecache.cache[file], count


def _count_by_text(shell: Any, file: str, compiled: str) -> int | None:
    fitting = sorted(_cells_that_fit(shell, compiled), reverse=True)
    # Cells that differ only in leading blank lines all fit, but have names of their own.
    named = (
        count
        for count, typed in fitting
        for end in ("", "\n", "\n\n")  # The history lacks a cell's last line breaks.
        if shell.compile.get_code_name(typed + end, compiled, count) == file
    )
    return next(named, fitting[0][0] if fitting else None)


def _cells_that_fit(shell: Any, compiled: str) -> Iterator[tuple[int, str]]:
    """The count and text of each cell that was compiled to this."""
    history, python = shell.history_manager, compiled.rstrip("\n")
    listed = zip(history.input_hist_raw, history.input_hist_parsed, strict=False) if history else ()
    for count, (typed, parsed) in enumerate(listed):
        if parsed == python:
            yield count, typed
        elif "%%capture" in typed and aligned(Cell("", count, typed), compiled):
            yield count, typed.partition("%%capture")[2].partition("\n")[2]  # It runs as a cell.
    for count, typed in list(unlisted_cells):
        if aligned(Cell("", count, typed), compiled):
            yield count, typed
