"""IPython's debugger, opened on the code that is waiting for a backward pass."""

import inspect
import linecache
import re
import sys
from typing import TYPE_CHECKING, Any

from IPython.core.debugger import Pdb

from .frame_views import FrameView

if TYPE_CHECKING:
    from .._debug.break_at import Choice, Pause

_COMMANDS = (
    "n: next node   c: next match   r: run on without pausing   q: stop and restore gradients"
)
_INNER_SCOPE = re.compile(r"\b(for|lambda|def|class)\b")
_NAMES_GLOBALS = re.compile(r"\bglobals?\b")
_CONVENIENCE = "__pdb_convenience_variables"


class _NodeDebugger(Pdb):
    choice: "Choice" = "continue"

    def __init__(self, views: list[FrameView], position: int) -> None:
        super().__init__(nosigint=True)
        self._views, self._position = views, position
        self._lent: list[dict[str, Any]] = []

    def get_stack(self, frame: Any, traceback: Any) -> Any:
        return [(view, view.f_lineno) for view in self._views], self._position

    def set_convenience_variable(self, frame: Any, name: str, value: object) -> None:
        """pdb keeps these in the globals of each frame that it visits, and cleans only the last."""
        if _CONVENIENCE not in frame.f_globals:
            self._lent.append(frame.f_globals)
        frame.f_globals.setdefault(_CONVENIENCE, {})[name] = value

    def onecmd(self, line: str) -> Any:
        view: Any = self.curframe
        view.share_locals(bool(_INNER_SCOPE.search(line)) and not _NAMES_GLOBALS.search(line))
        try:
            return super().onecmd(line)
        finally:
            view.share_locals(False)
            for name in view.newly_assigned():
                self.message(f"That changed only the prompt's copy of `{name}`.")

    def getsourcelines(self, view: Any) -> Any:
        lines = linecache.getlines(view.f_code.co_filename, view.f_globals)
        first = view.f_code.co_firstlineno
        if len(lines) < view.f_lineno:
            raise OSError("could not get source code")
        if not view.is_function:
            return lines, 1
        block = inspect.getblock(lines[first - 1 :])
        # IPython prints one line more than it is given. A lambda's block may be cut short.
        return lines[first - 1 : max(first + len(block) - 1, view.f_lineno) - 1], first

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

    def do_until(self, arg: str, temporary: object = False) -> None:
        """Not available at a node."""
        self.error("This prompt moves by nodes, not by lines. For lines, use breakpoint().")

    do_n = do_s = do_step = do_next
    do_c = do_cont = do_continue
    do_r = do_return
    do_q = do_exit = do_EOF = do_quit
    do_unt = do_j = do_jump = do_b = do_break = do_tbreak = do_until
    do_debug = do_run = do_restart = do_until

    def _cmdloop(self) -> None:
        try:
            self.cmdloop()
        except KeyboardInterrupt:
            self.choice = "quit"

    def close(self) -> None:
        for view in self._views:
            view.close()
        while self._lent:
            self._lent.pop().pop(_CONVENIENCE, None)
        self.displaying.clear()  # type: ignore[attr-defined]


def _at_hand(names: list[str], view: FrameView) -> str:
    text = ", ".join(view.moved[name] if name in view.kept_by_user else name for name in names)
    hidden = [
        f"your own `{name}` is `{other}`"
        for name, other in view.moved.items()
        if name not in view.kept_by_user
    ]
    return f"At hand: {text}" + (f" ({', '.join(hidden)})" if hidden else "")


def pause_in_debugger(pause: "Pause") -> "Choice":
    views = [FrameView(frame, pause.variables) for frame in pause.stack]
    start = views[pause.position]
    print(f"{pause.heading}\n{_at_hand(list(pause.variables), start)}\n{_COMMANDS}")
    debugger: Any = _NodeDebugger(views, pause.position)
    try:
        debugger.reset()
        debugger.interaction(start, None)
    except Exception as error:  # Such as a front end that takes no input.
        print(f"The debugger could not open, so the pass runs on: {error}", file=sys.stderr)
        return "finish"
    finally:
        debugger.close()
    choice: Choice = debugger.choice
    return choice
