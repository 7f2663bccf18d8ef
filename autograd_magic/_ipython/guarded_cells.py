"""`%autograd_guard on`: a guard around every cell, with no trace."""

import signal
import sys
from collections.abc import Callable
from typing import Any

from .._cells.lookup import find_cell
from .._crashes.store import Store
from .._crashes.watch import CrashWatch
from .._debug.bridge import DebuggerBridge
from .._model.records import Cell
from .._runtime.scope import Scope
from .._stop.guard import Guard
from .error_display import trim_tracebacks

# These guard themselves, and a second guard would only show a second progress bar.
_TRACING_MAGICS = ("%%backward_trace", "%%autograd_threads")


class GuardedCells:
    def __init__(
        self,
        shell: Any,
        new_guard: Callable[[], Guard],
        records: Callable[[], Store],
        warn: Callable[[str | None], None],
    ) -> None:
        self._shell, self._new_guard, self._records, self._warn = shell, new_guard, records, warn
        self._open: tuple[Guard, Scope] | None = None
        self.is_on = False

    def cell_begins(self, info: Any) -> None:
        try:
            self._guard(info)
        except KeyboardInterrupt:  # IPython would report it, and then run the cell unguarded.
            self._guard(info)
            signal.raise_signal(signal.SIGINT)

    def _guard(self, info: Any) -> None:
        self.close()  # An interrupt can keep IPython from announcing the end of a cell.
        if not self.is_on or info.raw_cell.lstrip().startswith(_TRACING_MAGICS):
            return
        shell, number = self._shell, self._shell.execution_count
        if shell.history_manager:  # Versions differ on whether the cell is counted yet.
            number = len(shell.history_manager.input_hist_raw)
        python = getattr(info, "transformed_cell", None) or shell.transform_cell(info.raw_cell)
        cell = Cell(shell.compile.get_code_name(info.raw_cell, python, number), number, "")
        crash_watch = CrashWatch(self._records(), cell)
        guard, bridge = self._new_guard(), DebuggerBridge(shell.InteractiveTB.debugger_cls)
        guard.main_file = cell.file
        scope = Scope([guard, crash_watch, bridge])
        self._open = guard, scope
        scope.open(sys._getframe(), find_cell)
        self._warn(crash_watch.problem)
        trim_tracebacks(shell)

    def cell_ends(self, result: Any) -> None:
        try:
            self.close(result and result.error_in_exec)
        except KeyboardInterrupt as late:
            # The cell has ended, but the interrupt must still stop Run All.
            self._shell.showtraceback((KeyboardInterrupt, late, None))
            if result is not None:
                result.error_in_exec = late

    def close(self, error: BaseException | None = None) -> None:
        if self._open is not None:
            guard, scope = self._open
            try:
                scope.close()
                guard.raise_waiting_stop(error)
            finally:
                scope.close()
                self._open = None
