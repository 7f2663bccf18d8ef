"""The frames of the code that is waiting for a pass, as the user would see them untraced."""

from collections.abc import Sequence
from itertools import takewhile
from types import FrameType, TracebackType

from .._process.code_objects import is_calling_user_code
from .._process.interpreter import stack_from
from .._runtime.sources import Sources
from .._torch.tracebacks import without_our_frames
from .._torch.trampolines import is_trampoline


def frames_behind(caller: FrameType | None, enclosing: Sequence[FrameType]) -> list[FrameType]:
    """Outermost first. A nested pass on an engine thread goes on from the one that encloses it."""
    known = set(map(id, enclosing))
    frames = stack_from(caller)
    return [*enclosing, *reversed(list(takewhile(lambda frame: id(frame) not in known, frames)))]


def as_shown(frames: Sequence[FrameType], sources: Sources) -> tuple[list[FrameType], int]:
    """From the cell or the thread's function on, with the position of the user's innermost."""
    cells = [i for i, frame in enumerate(frames) if _runs_cell(frame)]
    start = cells[-1] if cells else 0
    # Above the magic is IPython, and the user's functions if a line magic stands in one.
    above = [f for f in frames[:start] if sources.locate(f) and not is_trampoline(f.f_code)]
    if all(frame.f_code.co_name == "<module>" for frame in above):
        above = []
    chain = [TracebackType(None, frame, 0, 0) for frame in (*above, *frames[start:])]
    kept = [entry.tb_frame for entry in without_our_frames(chain)]
    users = [i for i, frame in enumerate(kept) if sources.locate(frame)]
    if users:
        return kept[users[0] :], users[-1] - users[0]
    outside_torch = [i for i, frame in enumerate(kept) if not _is_torchs(frame)]
    return kept, outside_torch[-1] if outside_torch else 0


def _runs_cell(frame: FrameType) -> bool:
    return is_calling_user_code(frame.f_code)


def _is_torchs(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith("torch.")
