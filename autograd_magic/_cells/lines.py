"""Matches the lines that IPython compiled to those that were typed."""

from dataclasses import replace
from itertools import takewhile

from .._model.records import Cell


def aligned(cell: Cell, compiled: str) -> Cell | None:
    """The cell with its line numbering worked out, if `compiled` came from its text."""
    ours, theirs = compiled.rstrip().split("\n"), cell.text.rstrip().split("\n")
    for offset in range(lines_above_code(theirs), -1, -1):
        if (joined := _joined_lines(ours, theirs[offset:])) is not None:
            return replace(cell, line_offset=offset, joined_lines=joined)
    return None


def unjoined(compiled: str, typed: str) -> str:
    """With a blank line for each line that IPython joined to the one above."""
    cell = aligned(Cell("", 0, typed), compiled)
    lines = compiled.split("\n")
    for line in reversed(cell.joined_lines if cell else ()):
        lines.insert(line, "")
    return "\n".join(lines)


def lines_above_code(typed: list[str]) -> int:
    return len(list(takewhile(lambda line: not line.strip() or is_cell_magic(line), typed)))


def is_cell_magic(line: str) -> bool:
    return line.lstrip().startswith("%%")


def _joined_lines(compiled: list[str], typed: list[str]) -> tuple[int, ...] | None:
    joined: list[int] = []
    remaining = iter(typed)
    for number, line in enumerate(compiled, 1):
        original = next(remaining, None)
        if original is not None and line.strip() == original.strip():
            continue
        if original is None or not _was_escaped(line, original):
            return None
        while original.endswith("\\"):
            original = next(remaining, "")
            joined.append(number)
    return tuple(joined) if next(remaining, None) is None else None


def _was_escaped(compiled: str, typed: str) -> bool:
    return "get_ipython()" in compiled and any(escape in typed for escape in "%!?")
