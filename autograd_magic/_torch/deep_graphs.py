"""Lets a deep graph be freed after Python has looked at it.

Torch frees a graph in a loop, except through nodes that have a Python object, where it recurses:
100,000 of those overflow the stack. So the graph is cut into bands by sequence number, and a node
whose child is in another band holds that child a second time, in its `metadata`. Freeing then
stops at each band's end and goes on from a loop here. Since a node holds only what it held
already, nothing lives longer, whichever part of the graph the user keeps.
"""

import threading
from typing import Any, ClassVar

SAFE_DEPTH = 4096
"""A graph with fewer nodes cannot overflow a 1 MB stack, and is left untouched."""

BAND = 1024
_KEY = "autograd_magic.safe_to_free"


class _Backlog(threading.local):
    waiting: list[list[Any]] | None = None


class _HeldChildren:
    __slots__ = ("children",)
    # On the class, because module globals may be gone when the interpreter frees its last graph.
    backlog: ClassVar[_Backlog] = _Backlog()

    def __init__(self, children: list[Any]) -> None:
        self.children = children

    def __del__(self) -> None:
        backlog = self.backlog
        if backlog.waiting is not None:
            backlog.waiting.append(self.children)
            return
        backlog.waiting = [self.children]
        try:
            while backlog.waiting:
                backlog.waiting.pop().clear()
        finally:
            backlog.waiting = None


def make_safe_to_free(node: Any, width: int = BAND) -> None:
    """Makes the node hold its children in other bands. `width` must divide `BAND`."""
    band = node._sequence_nr() // width
    beyond = [
        child
        for child, _ in node.next_functions
        if child is not None and child._sequence_nr() // width != band and child.next_functions
    ]
    if beyond and _KEY not in node.metadata:
        node.metadata[_KEY] = _HeldChildren(beyond)
