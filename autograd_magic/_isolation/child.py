"""The child's side of `--isolate`."""

import itertools
import linecache
import os
import pickle
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .._cells.files import set_count
from .._cells.lookup import known_cells
from .._crashes.store import Store
from .._ipython.runner import CellCode
from .._ipython.traced_cell import Outcome, run_traced
from .._model import Pass, TraceData
from .._model.files import to_json
from .._process.identity import this_thread
from .._runtime.described import DescribedPass
from .._runtime.session import Plugin
from .._torch import tracebacks
from .._torch.live_pass import PassWatcher
from . import exchange
from .exchange import Failure, Folder, Job, Result
from .variables import load_variables

_MAX_NODES_KEPT = 50_000


class _Discard(PassWatcher):
    def __init__(self, path: Path) -> None:
        self._path = path

    def finish(self, error: BaseException | None) -> None:
        self._path.unlink(missing_ok=True)


class _GraphWriter(Plugin):
    """Keeps each running pass's graph on disk, for the trace of a crash. Numbered as the record."""

    name = "isolated graphs"

    def __init__(self, folder: Folder) -> None:
        self._folder, self._numbers = folder, itertools.count(1)

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        path, graph = self._folder.graph(next(self._numbers)), described.live.graph
        if len(graph.nodes) > _MAX_NODES_KEPT:
            return []
        run = Pass(
            "crashed",
            this_thread(),
            described.location,
            "backward" if described.live.call.accumulates else "grad",
            start_ns=0,
            duration_ns=None,
            columns=described.columns,
            edges=graph.edges,
            edge_slots=graph.edge_slots,
            roots=graph.roots,
        )
        path.write_bytes(to_json(TraceData(passes=[run])))
        return [_Discard(path)]


class _Shell(InteractiveShell):
    def enable_gui(self, gui: object = None) -> None:
        """matplotlib's inline backend calls this, and needs no event loop."""


def _new_shell(job: Job, result: Result) -> Any:
    class Collector(DisplayPublisher):
        def publish(self, data: Any, metadata: Any = None, *args: Any, **kwargs: Any) -> None:
            result.displays.append((data, metadata or {}))

    config = Config({"HistoryManager": {"enabled": False}})
    shell = _Shell.instance(config=config, display_pub_class=Collector, colors=job.colors)
    for file, (cell, lines) in job.earlier_cells.items():
        linecache.cache[file] = (0, None, lines, file)
        set_count(shell, file, cell.number)
        known_cells[file] = cell
    return shell


def _failure(shell: Any, error: BaseException) -> Failure:
    tracebacks.clean(error)
    try:
        # By reference: a copy of a class from the notebook would overwrite the kernel's own.
        pickled = pickle.dumps(error)
    except Exception:
        pickled = None
    lines = shell.InteractiveTB.structured_traceback(
        type(error), error, error.__traceback__, tb_offset=0
    )
    return Failure(type(error).__name__, str(error), pickled, lines)


def _run(folder: Folder, job: Job, shell: Any, outcome: Outcome) -> object:
    if job.has_simulated_devices:
        from .._torch.simulated import simulate_devices

        simulate_devices()
    load_variables(folder.variables)
    code = CellCode(shell, job.cell, job.cell.file, job.source)
    folder.started.touch()
    options = replace(job.options, timeout=None)  # The parent keeps the time.
    records = Store(folder.records, "")
    with shell.builtin_trap:
        return run_traced(shell, code, options, records, outcome, plugins=[_GraphWriter(folder)])


def main(path: str) -> None:
    folder, result, outcome = Folder(Path(path)), Result(), Outcome()
    job = exchange.read(folder.job)
    shell = _new_shell(job, result)
    try:
        value = _run(folder, job, shell, outcome)
        result.value = None if value is None else shell.display_formatter.format(value)
    except BaseException as error:
        result.failure = _failure(shell, error)
    shell.events.trigger("post_execute")  # Draws the figures that are waiting.
    if outcome.trace is not None:
        outcome.trace.save(folder.trace)
    exchange.write(folder.result, result)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # Threads that the cell left running must not keep the kernel waiting.
