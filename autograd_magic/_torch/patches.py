"""Changes made for a while, and put back exactly, whatever signal arrives meanwhile.

A signal's handler can raise between any two lines. So the step that undoes a change is noted
before the change is made, and must be safe to run twice, or with the change half made.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

_ABSENT = object()


def _restore(owner: Any, name: str, original: object, ours: object) -> None:
    if vars(owner).get(name) is not ours:
        return  # The user's code replaced it since, and that change must last.
    if original is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, original)


class Patches:
    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

    def set(self, owner: Any, name: str, value: object) -> None:
        self.on_undo(partial(_restore, owner, name, vars(owner).get(name, _ABSENT), value))
        setattr(owner, name, value)

    def set_class(self, instance: Any, subclass: type) -> None:
        self.on_undo(partial(setattr, instance, "__class__", type(instance)))
        instance.__class__ = subclass

    def undo(self) -> None:
        """A step that raises is tried once more, and the rest run before the exception goes on."""
        steps = self._undo_steps
        try:
            while steps:
                steps[-1]()
                del steps[-1]
        except BaseException:
            try:
                if steps:
                    steps.pop()()
            finally:
                self.undo()
            raise
