"""Makes a magic's exception read as a plain cell's does."""

import inspect
import sys
from types import TracebackType
from typing import Any

from .._torch.tracebacks import clean, entries, is_ours, without_our_frames
from .runner import CellCode

_MAGIC_CALLERS = ("run_cell_magic", "run_line_magic")


def _is_magic_caller(entry: TracebackType) -> bool:
    return entry.tb_frame.f_code.co_name in _MAGIC_CALLERS


def _is_decorator(entry: TracebackType) -> bool:
    """IPython 7 wraps each magic in two functions."""
    frame = entry.tb_frame
    is_generated = frame.f_code.co_filename.startswith("<decorator-gen")
    return is_generated or frame.f_globals.get("__name__") in ("IPython.core.magic", "decorator")


def _without_magic_call(chain: list[TracebackType]) -> list[TracebackType]:
    """Drops what led to our magic, from the `get_ipython().run_cell_magic(...)` line on."""
    end = len(chain)
    while end and _is_decorator(chain[end - 1]):
        end -= 1
    if not (end and _is_magic_caller(chain[end - 1])):
        return chain
    while end and _is_magic_caller(chain[end - 1]):  # A subclass, such as Colab's, adds its own.
        end -= 1
    if end > 1 and not chain[end - 1].tb_frame.f_code.co_flags & inspect.CO_NEWLOCALS:
        end -= 1  # The top level of a cell, which has other names than <module> too.
    return chain[:end]


def _as_in_plain_cell(chain: list[TracebackType]) -> list[TracebackType]:
    kept: list[TracebackType] = []
    for entry in chain:
        if is_ours(entry.tb_frame.f_code):
            kept = _without_magic_call(kept)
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

    def handle_custom(kind: Any, error: BaseException, *args: Any, **kwargs: Any) -> Any:
        """A handler from `set_custom_exc` formats the traceback itself, as Colab's does."""
        restore()
        clean(error, _as_in_plain_cell)
        return custom_handler(kind, error, *args, **kwargs)

    def restore() -> None:
        if shell.CustomTB is handle_custom:
            shell.CustomTB = custom_handler
        if vars(shell).get("showtraceback") is showtraceback:
            del shell.showtraceback
            shell.events.unregister("post_execute", restore)

    custom_handler = shell.CustomTB
    shell.showtraceback, shell.CustomTB = showtraceback, handle_custom
    shell.events.register("post_execute", restore)
