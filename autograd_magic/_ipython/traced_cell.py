"""Puts together the recording of a cell, in the kernel or in an isolated child."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._api.options import CellOptions
from .._api.recording import Recording
from .._api.trace import Trace
from .._crashes.store import Store
from .._crashes.watch import CrashWatch
from .._debug.break_at import BreakAt
from .._debug.bridge import DebuggerBridge
from .._debug.nan_watch import Judge
from .._runtime.session import Plugin
from .._stop.status import ProgressDisplay
from .runner import CellCode


@dataclass
class Outcome:
    """Filled in as the cell runs, so that it is there also when the cell raises."""

    trace: Trace | None = None
    unrecorded: str | None = None
    """Why there was no crash record."""


def run_traced(
    shell: Any,
    code: CellCode,
    options: CellOptions,
    records: Store,
    outcome: Outcome,
    *,
    progress: ProgressDisplay | None = None,
    local_ns: dict[str, Any] | None = None,
    plugins: Sequence[Plugin] = (),
) -> object:
    crash_watch = CrashWatch(records, code.cell)
    breaks = []
    if options.break_at:
        breaks = [_break_at(options.break_at, code, lambda: recording._diagnosis())]
    if options.break_at == "nan":
        options = replace(options, light=False)  # It has to read every value.
    bridge = DebuggerBridge(shell.InteractiveTB.debugger_cls)
    recording: Recording = Recording(
        options,
        [crash_watch, bridge, *breaks, *plugins],
        progress=progress,
        main_file=code.cell.file,
    )
    try:
        return code.run(recording, local_ns)
    finally:
        outcome.trace, outcome.unrecorded = recording._trace, crash_watch.problem
        outcome.trace.sources[code.cell.file] = code.cell.text
        for miss in filter(None, (each.miss(outcome.trace.findings) for each in breaks)):
            print(miss, file=sys.stderr)


def _break_at(pattern: str, code: CellCode, judge: Callable[[], Judge | None]) -> BreakAt:
    from .node_debugger import pause_in_debugger

    return BreakAt(pattern, code.cell.file, pause_in_debugger, judge)
