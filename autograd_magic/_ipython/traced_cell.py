"""Puts together the recording of a cell, in the kernel or in an isolated child."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._api.recording import Recording
from .._api.trace import Trace
from .._crashes.store import Store
from .._crashes.watch import CrashWatch
from .._debug.break_at import BreakAt
from .._debug.bridge import DebuggerBridge
from .._probes.collector import Collector
from .._runtime.session import Listener
from .._stop.guard import GuardSettings
from .._stop.status import ProgressDisplay
from .choices import Choices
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
    choices: Choices,
    records: Store,
    outcome: Outcome,
    *,
    progress: ProgressDisplay | None = None,
    local_ns: dict[str, Any] | None = None,
    listeners: Sequence[Listener] = (),
) -> object:
    crash_watch = CrashWatch(records, code.cell)
    breaks = []
    if choices.break_at:
        breaks = [_break_at(choices.break_at, code, lambda: recording._collector())]
    recording: Recording = Recording(
        GuardSettings(choices.timeout, choices.undo_copy, False, progress, code.cell.file),
        light=choices.light and choices.break_at != "nan",  # Which has to read every value.
        same_thread=choices.same_thread,
        mute=choices.mute,
        listeners=[
            crash_watch,
            DebuggerBridge(shell.InteractiveTB.debugger_cls),
            *breaks,
            *listeners,
        ],
    )
    try:
        return code.run(recording, local_ns)
    finally:
        outcome.trace, outcome.unrecorded = recording._trace, crash_watch.problem
        outcome.trace.sources[code.cell.file] = code.cell.text
        for miss in filter(None, (each.miss(outcome.trace.findings) for each in breaks)):
            print(miss, file=sys.stderr)


def _break_at(pattern: str, code: CellCode, collector: Callable[[], Collector | None]) -> BreakAt:
    from .node_debugger import pause_in_debugger

    return BreakAt(pattern, code.cell.file, pause_in_debugger, collector)
