"""Tells when a thread is at the prompt of pdb, or of a debugger built on it."""

from types import FrameType

from .._process.interpreter import thread_frames


def _depth(frame: FrameType | None) -> int:
    depth = 0
    while frame is not None:
        depth += frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") == "pdb"
        frame = frame.f_back
    return depth


class Prompts:
    """Those that open from now on. The guarded code may itself have been typed at an older one."""

    def __init__(self) -> None:
        self._older = {thread: _depth(frame) for thread, frame in thread_frames().items()}

    def is_open(self, thread: int, frame: FrameType | None) -> bool:
        return _depth(frame) > self._older.get(thread, 0)

    def any_is_open(self) -> bool:
        return any(self.is_open(*running) for running in thread_frames().items())
