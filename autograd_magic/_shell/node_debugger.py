"""IPython's debugger, opened on a node of a backward pass."""

import sys
from types import FrameType
from typing import TYPE_CHECKING, Any

from IPython.core.debugger import Pdb

if TYPE_CHECKING:
    from .._safety.break_at import Choice, Pause

_COMMANDS = (
    "n: next node   c: next match   r: run on without pausing   q: stop and restore gradients"
)


def _frame_at(pause: "Pause", namespace: dict[str, Any]) -> FrameType:
    """A frame at the node's forward line, with the node's things as its variables."""
    location = pause.location
    source = "\n" * (location.line - 1 if location else 0) + "__import__('sys')._getframe()"
    code = compile(source, location.file if location else "<backward>", "eval")
    frame: FrameType = eval(code, namespace, pause.variables)
    return frame


class _NodeDebugger(Pdb):
    choice: "Choice" = "continue"

    def get_stack(self, frame: Any, traceback: Any) -> Any:
        return [(frame, frame.f_lineno)], 0

    def _choose(self, choice: "Choice") -> bool:
        self.choice = choice
        return True

    def do_next(self, arg: str) -> bool | None:
        """Pause again before the next node."""
        return self._choose("step")

    def do_continue(self, arg: str) -> bool | None:
        """Run until the next node that matches."""
        return self._choose("continue")

    def do_return(self, arg: str) -> bool | None:
        """Run the rest of the cell without pausing."""
        return self._choose("finish")

    def do_quit(self, arg: str) -> bool | None:
        """Stop the pass, and put the gradients back."""
        return self._choose("quit")

    do_n = do_s = do_step = do_next
    do_c = do_cont = do_continue
    do_r = do_return
    do_q = do_exit = do_EOF = do_quit

    def _cmdloop(self) -> None:
        try:
            self.cmdloop()
        except KeyboardInterrupt:
            self.choice = "quit"


def pause_in_debugger(shell: Any, pause: "Pause") -> "Choice":
    print(f"{pause.heading}\nAt hand: {', '.join(pause.variables)}\n{_COMMANDS}")
    debugger: Any = _NodeDebugger(nosigint=True)
    frame = _frame_at(pause, shell.user_global_ns)
    debugger.reset()
    try:
        debugger.interaction(frame, None)
    except Exception as error:  # Such as a front end that takes no input.
        print(f"The debugger could not open, so the pass runs on: {error}", file=sys.stderr)
        return "finish"
    choice: Choice = debugger.choice
    return choice
