"""Copies of frames, for a debugger that must not touch the real ones.

pdb writes into a frame's locals and globals, and what it reads stays alive in the frame. Those of
a pass's caller may also belong to another thread.
"""

from collections.abc import Mapping
from types import FrameType
from typing import Any

from .._runtime.names import variables_of

_FUNCTION_SCOPE = 0x1  # CO_OPTIMIZED


def _own_variables(frame: FrameType) -> dict[str, Any]:
    if frame.f_code.co_flags & _FUNCTION_SCOPE:
        return variables_of(frame)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


class FrameView:
    """The node's things come between the frame's locals and its globals."""

    f_back = f_trace = None

    def __init__(self, frame: FrameType, things: Mapping[str, Any]) -> None:
        self.f_code, self.f_lasti = frame.f_code, frame.f_lasti
        self.f_lineno = frame.f_lineno or frame.f_code.co_firstlineno
        self.f_builtins = frame.f_builtins
        self.f_globals = self._globals = frame.f_globals
        self.is_function = bool(frame.f_code.co_flags & _FUNCTION_SCOPE)
        own = _own_variables(frame)
        self.moved: dict[str, str] = {}
        """For each name that means two things here, the name of the one that gave way."""
        self.kept_by_user = [name for name in things if name in own]
        self.f_locals = {**things, **own}
        for name, thing in things.items():
            if name in own or name in self._globals:
                other = f"{name}_"
                while other in own or other in self._globals:
                    other += "_"
                self.moved[name] = other
                self.f_locals[other] = thing if name in own else self._globals[name]
        self._before = dict(self.f_locals)
        self._programs = {*own, *self._globals} - {name for name in things if name not in own}

    def newly_assigned(self) -> list[str]:
        """The program's variables for which the view has another value since the last call."""
        before, self._before = self._before, dict(self.f_locals)
        changed = (n for n, x in self._before.items() if n not in before or before[n] is not x)
        return [name for name in changed if name in self._programs]

    def share_locals(self, shared: bool) -> None:
        """Under `eval`, a comprehension or a lambda would see a global in place of a local."""
        self.f_globals = {**self._globals, **self.f_locals} if shared else self._globals

    def close(self) -> None:
        """A debugger is full of cycles, and must not keep the user's values until a collection."""
        self.f_locals.clear()
        self._before.clear()
        self.f_globals = self._globals = {}
