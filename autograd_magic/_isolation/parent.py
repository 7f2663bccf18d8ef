"""The kernel's side of `--isolate`."""

import math
import pickle
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from IPython.display import display

from .._api.options import CellOptions
from .._api.trace import load
from .._cells.lookup import all_cells
from .._ipython.runner import CellCode
from .._ipython.traced_cell import Outcome
from .._model.words import timeout_error
from . import exchange
from .child_process import ChildProcess
from .crashed_trace import CrashedTrace
from .exchange import Bundle, Failure, Folder, Job, Result
from .variables import save_variables

_POLL_SECONDS = 0.02
_UNCHANGED = "The kernel's variables are unchanged."


class _Value:
    """Displays as the child's last expression did."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle

    def _repr_mimebundle_(self, **options: object) -> Bundle:
        return self._bundle

    def __repr__(self) -> str:
        return str(self._bundle[0].get("text/plain", ""))


def _exception(failure: Failure) -> BaseException:
    error: Any = type(failure.type_name, (Exception,), {})(failure.message)
    with suppress(Exception):
        error = pickle.loads(failure.pickled or b"")
    error._render_traceback_ = lambda: failure.traceback
    assert isinstance(error, BaseException)
    return error


def _wait(folder: Folder, timeout: float | None) -> int | None:
    """The child's exit status, or `None` if its time ran out."""
    child, deadline = ChildProcess(folder.path), math.inf
    try:
        while (status := child.poll(_POLL_SECONDS)) is None and time.monotonic() < deadline:
            if timeout and deadline == math.inf and folder.started.exists():
                deadline = time.monotonic() + timeout
        return status
    finally:
        child.end()


def _killed(folder: Folder, job: Job, outcome: Outcome) -> str:
    crashed = CrashedTrace(folder, job)
    message = f"Killed the child process {crashed.where()}. {_UNCHANGED}"
    outcome.trace = crashed.trace("interrupted", message)
    return message


def _crashed(folder: Folder, job: Job, outcome: Outcome, status: int) -> BaseException:
    crashed = CrashedTrace(folder, job)
    finding = crashed.finding(status)
    outcome.trace = crashed.trace("crashed", finding.message)
    if finding.kind not in job.options.mute:
        outcome.trace.findings.append(finding)
    return ChildProcessError(f"{finding.message} {_UNCHANGED}")


def run_isolated(
    shell: Any,
    code: CellCode,
    options: CellOptions,
    outcome: Outcome,
    local_ns: dict[str, Any] | None,
) -> object:
    simulator = sys.modules.get("autograd_magic._torch.simulated")
    has_simulated_devices = bool(simulator and simulator.is_installed())
    job = Job(
        code.cell, code.source, options, all_cells(shell), has_simulated_devices, shell.colors
    )
    with tempfile.TemporaryDirectory(prefix="autograd_magic-") as name:
        folder = Folder(Path(name))
        save_variables(folder.variables, code.statements, shell.user_global_ns, local_ns or {})
        exchange.write(folder.job, job)
        try:
            status = _wait(folder, options.timeout)
        except KeyboardInterrupt:
            raise KeyboardInterrupt(_killed(folder, job, outcome)) from None
        if not folder.result.exists():
            if status is None:
                raise timeout_error(options.timeout or 0, _killed(folder, job, outcome))
            raise _crashed(folder, job, outcome, status)
        result: Result = exchange.read(folder.result)
        outcome.trace = load(folder.trace) if folder.trace.exists() else None
    for data, metadata in result.displays:
        display(data, metadata=metadata, raw=True)
    if result.failure is not None:
        raise _exception(result.failure)
    return result.value and _Value(result.value)
