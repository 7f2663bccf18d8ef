"""Tells when a thread is at the prompt of pdb, or of a debugger built on it."""

import sys
import threading

from .._process.interpreter import Stack, stack_from, thread_stacks


def _depth(stack: Stack) -> int:
    return sum(
        frame.f_code.co_name == "interaction" and frame.f_globals.get("__name__") == "pdb"
        for frame in stack
    )


class Prompts:
    """Those that open from now on. The guarded code may itself have been typed at an older one."""

    def __init__(self) -> None:
        self._older: dict[int, int] = {}

    def note_older(self) -> None:
        self._older = {thread: _depth(stack) for thread, stack in thread_stacks().items()}
        self._older[threading.get_ident()] = _depth(stack_from(sys._getframe(1)))

    def is_open(self, thread: int, stack: Stack) -> bool:
        return _depth(stack) > self._older.get(thread, 0)

    def any_is_open(self) -> bool:
        """On another thread than this."""
        return any(self.is_open(*running) for running in thread_stacks().items())
