"""Steps that undo changes, whatever signal arrives meanwhile.

A signal's handler can raise between any two lines. So the step that undoes a change is noted
before the change is made, and must be safe to run twice, or with the change half made.
"""

from collections.abc import Callable


class UndoStack:
    def __init__(self) -> None:
        self._undo_steps: list[Callable[[], object]] = []

    def on_undo(self, step: Callable[[], object]) -> None:
        self._undo_steps.append(step)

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
