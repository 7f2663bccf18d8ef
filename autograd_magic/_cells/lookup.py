"""Finds the notebook cell behind a frame, and how its lines map to the editor's."""

import linecache
import sys
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any

from .._model.records import Cell
from .._process.code_objects import with_nested
from .files import cell_files, count_of, unlisted_cells
from .lines import aligned, is_cell_magic, lines_above_code

# The file names under which %%time, %%timeit and %%prun compile the rest of their cell.
_NESTED_BODIES = ("<timed exec>", "<timed eval>", "<magic-timeit>", "<string>")

running_cells: list[Cell] = []
"""The traced cells that are running now, outermost first."""

known_cells: dict[str, Cell] = {}
"""The cell behind each file name under which a magic of ours compiled its code."""


def current_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython and ipython.get_ipython()


def is_inside_cell() -> bool:
    stack = traceback.walk_stack(sys._getframe())
    return any(frame.f_code.co_name == "run_code" for frame, _ in stack)


def find_cell(frame: FrameType) -> Cell | None:
    shell = current_shell()
    if shell is None:
        return None
    file = frame.f_code.co_filename
    if file in _NESTED_BODIES:
        return _nested_in_running_cell(shell, frame)
    return _cell_in(shell, file)


def all_cells(shell: Any) -> dict[str, tuple[Cell, list[str]]]:
    """Every cell so far, by file name, with the lines that Python compiled."""
    cells = {file: _cell_in(shell, file) for file in cell_files(shell)}
    return {file: (cell, linecache.getlines(file)) for file, cell in cells.items() if cell}


def _cell_in(shell: Any, file: str) -> Cell | None:
    number = count_of(shell, file)
    if number is None:
        return None
    compiled = "".join(linecache.getlines(file))
    if file in known_cells and known_cells[file].number == number:
        return known_cells[file]
    if compiled.startswith("get_ipython().run_cell_magic("):
        return Cell(file, number, compiled)
    for origin in _possible_origins(shell, file, number):
        if cell := aligned(origin, compiled):
            return cell
    return Cell(file, number, compiled)


def _possible_origins(shell: Any, file: str, number: int) -> Iterator[Cell]:
    """Each cell that `file` may come from, likeliest first."""
    yield from reversed(running_cells)
    # A magic that runs its body as a cell of its own, like %%capture, is numbered one too high.
    history = shell.history_manager.input_hist_raw if shell.history_manager else []
    for candidate in (number, number - 1):
        yield Cell(file, candidate, history[candidate] if 0 < candidate < len(history) else "")
    for _, typed in reversed(list(unlisted_cells)):
        yield Cell(file, number, typed)


def _nested_in_running_cell(shell: Any, frame: FrameType) -> Cell | None:
    if not running_cells:
        return None
    cell = running_cells[-1]
    lines = cell.text.split("\n")
    code_starts = lines_above_code(lines)
    magics = [line for line in lines[:code_starts] if is_cell_magic(line)]
    if not magics or "backward_trace" in magics[-1] or "autograd_threads" in magics[-1]:
        return None
    if not _is_body_of_cell_magic(frame):
        return None
    nested = Cell(cell.file, cell.number, cell.text, code_starts)
    if "\\\n" not in cell.text:
        return nested
    compiled = shell.input_transformer_manager.transform_cell("\n".join(lines[code_starts:]))
    return aligned(nested, compiled) or nested


def _is_body_of_cell_magic(frame: FrameType) -> bool:
    """Functions that an earlier `%%time` cell defined have the same file name as this one's."""
    outer: FrameType | None = frame
    while outer is not None and outer.f_back is not None:
        started_by_ipython = outer.f_back.f_globals.get("__name__") in (
            "IPython.core.magics.execution",
            "cProfile",
        )
        if started_by_ipython:
            # %%time compiles its last expression apart from the statements, which are its `code`.
            parts = outer.f_code, outer.f_back.f_locals.get("code")
            if any(isinstance(part, CodeType) and _contains(part, frame.f_code) for part in parts):
                return not _started_by_line_magic(outer)
        outer = outer.f_back
    return False


def _started_by_line_magic(body: FrameType) -> bool:
    frame: FrameType | None = body
    while frame is not None and frame.f_code.co_name not in ("run_line_magic", "run_cell_magic"):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "run_line_magic"


def _contains(outer: CodeType, inner: CodeType) -> bool:
    return any(code is inner for code in with_nested(outer))
