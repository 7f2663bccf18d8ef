"""Makes a magic's exception read as a plain cell's does."""

import sys
from types import TracebackType
from typing import Any

from .._engine.tracebacks import clean, entries, is_ours, without_our_frames
from .runner import CellCode

_MAGIC_CALLERS = ("run_cell_magic", "run_line_magic")


def _as_in_plain_cell(chain: list[TracebackType]) -> list[TracebackType]:
    """Also drops the `get_ipython().run_cell_magic(...)` line that our magic was turned into."""
    kept: list[TracebackType] = []
    for entry in chain:
        code = entry.tb_frame.f_code
        if is_ours(code) and kept and kept[-1].tb_frame.f_code.co_name in _MAGIC_CALLERS:
            kept.pop()
            if len(kept) > 1 and kept[-1].tb_frame.f_code.co_name == "<module>":
                kept.pop()
        kept.append(entry)
    return without_our_frames(kept)


def trim_tracebacks(shell: Any) -> None:
    """Until the cell ends. Frames join a traceback after we raise, so we wait for its display."""
    if "showtraceback" in vars(shell):
        return

    def showtraceback(exc_tuple: Any = None, *args: Any, **kwargs: Any) -> None:
        restore()
        error = sys.exc_info()[1]
        if exc_tuple is None and error is not None:
            codes = [entry.tb_frame.f_code for entry in entries(error.__traceback__)]
            if CellCode.__init__.__code__ in codes:  # A syntax error in the cell itself.
                kwargs["running_compiled_code"] = False
            clean(error, _as_in_plain_cell)
            exc_tuple = type(error), error, error.__traceback__
        shell.showtraceback(exc_tuple, *args, **kwargs)

    def restore() -> None:
        if vars(shell).get("showtraceback") is showtraceback:
            del shell.showtraceback
            shell.events.unregister("post_execute", restore)

    shell.showtraceback = showtraceback
    shell.events.register("post_execute", restore)
