"""Plugins that come and go together, around one stretch of the user's code."""

from collections.abc import Callable, Sequence
from functools import partial
from types import FrameType

from .._torch.undo_stack import UndoStack
from .session import Plugin, Session
from .sources import FindCell


class Scope:
    def __init__(self, plugins: Sequence[Plugin]) -> None:
        self._plugins = plugins
        self._exits = UndoStack()

    def open(
        self, frame: FrameType, find_cell: FindCell, last_step: Callable[[], object] = lambda: None
    ) -> Session:
        """`close` must follow, also if this raises. `frame` runs the code to be followed.

        `last_step` runs once all have left, and before what they prepared is undone.
        """
        for plugin in self._plugins:
            plugin.prepare(self._exits)
        self._exits.on_undo(last_step)
        for plugin in self._plugins:
            self._exits.on_undo(partial(Session.leave, plugin))
            session = Session.join(plugin, frame, find_cell)
        return session

    def close(self) -> None:
        """Undoes as much of `open` as was done and is not yet undone."""
        self._exits.undo()
