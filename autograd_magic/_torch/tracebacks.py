"""Takes our frames out of tracebacks, so that they read as they do untraced."""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from types import CodeType, TracebackType

from .trampolines import MAX_DISPATCH_FRAMES, is_trampoline

_PACKAGE = f"{Path(__file__).parent.parent}{os.sep}"


def is_our_file(file: str) -> bool:
    return file.startswith(_PACKAGE)


def is_ours(code: CodeType) -> bool:
    return is_our_file(code.co_filename) or is_trampoline(code)


def entries(tb: TracebackType | None) -> list[TracebackType]:
    found = []
    while tb is not None:
        found.append(tb)
        tb = tb.tb_next
    return found


def linked(chain: list[TracebackType]) -> TracebackType | None:
    """Links the entries in place: Python 3.10 leaves a `with` block with its earlier traceback."""
    for entry, following in pairwise([*chain, None]):
        if entry is not None:
            entry.tb_next = following
    return chain[0] if chain else None


def without_our_frames(chain: list[TracebackType]) -> list[TracebackType]:
    kept: list[TracebackType] = []
    is_rerun = False
    for entry in chain:
        code = entry.tb_frame.f_code
        if is_ours(code):
            is_rerun = is_rerun or code.co_name == "__torch_function__"
            continue
        if is_rerun:
            _drop_first_run(kept, code)
        kept.append(entry)
        is_rerun = False
    return kept


def _drop_first_run(kept: list[TracebackType], code: CodeType) -> None:
    """Drops a Python function's first run: it dispatches to our mode, which calls it again."""
    for distance in range(1, min(len(kept), MAX_DISPATCH_FRAMES) + 1):
        if kept[-distance].tb_frame.f_code is code:
            del kept[-distance:]
            return


def _related(error: BaseException) -> Iterator[BaseException]:
    seen, pending = set(), [error]
    while pending:
        current = pending.pop()
        if id(current) not in seen:
            seen.add(id(current))
            yield current
            group = getattr(current, "exceptions", None)
            members = group if isinstance(group, tuple) else ()
            others = (current.__cause__, current.__context__, *members)
            pending += [other for other in others if isinstance(other, BaseException)]


def clean(
    error: BaseException,
    select: Callable[[list[TracebackType]], list[TracebackType]] = without_our_frames,
) -> None:
    """Rewrites the traceback of the exception and of all that it is chained to."""
    for member in _related(error):
        BaseException.with_traceback(member, linked(select(entries(member.__traceback__))))
