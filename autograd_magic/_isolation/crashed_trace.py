"""The trace of a child that crashed or was killed, made from what it left on disk."""

from contextlib import suppress

from .._api.trace import Trace
from .._crashes.exit_status import describe_exit
from .._crashes.reader import Crash, LastThread, read_crash
from .._crashes.store import Store
from .._model import Finding, Location, NodeColumns, Pass, TraceFileError
from .._model.files import read_trace
from .._model.passes import Status
from .._model.text import legible_message
from .._model.words import counted, place
from .._rules.crash import crash_finding
from .exchange import Folder, Job


class CrashedTrace:
    def __init__(self, folder: Folder, job: Job) -> None:
        self._folder, self._job = folder, job
        record = Store(folder.records, "").best()
        self._crash = read_crash(record) if record else Crash()
        self._suspects = self._crash.suspects()
        self._cells = {file: cell for file, (cell, _) in job.earlier_cells.items()}

    def where(self) -> str:
        """Such as "in MmBackward0 (net.2, line 4) on cpu"."""
        parts = []
        for last in self._suspects:
            assert last.node is not None
            node, at = last.node, last.node.location
            details = filter(None, [node.owner, place(at, self._job.cell.file) if at else None])
            parts.append(
                f"{'in' if node.is_running else 'just after'} {node.name} "
                f"({', '.join([*details, f'gradient {node.shapes}'])}) on {node.device}, "
                f"thread {last.thread.name}"
            )
        phase = self._crash.phase
        elsewhere = f"in the {phase} phase" if phase else "outside any pass"
        return legible_message(", or ".join(parts)) or elsewhere

    def trace(self, status: Status, error: str) -> Trace:
        environment = self._crash.header.get("environment", {})
        trace = Trace(environment=environment, error=error, main_file=self._job.cell.file)
        trace.light = self._job.options.light
        trace.passes = [self._pass(last, status, error) for last in self._suspects]
        callers = [run.thread for run in trace.passes]
        trace.threads = list(dict.fromkeys([*(t.thread for t in self._crash.threads), *callers]))
        files = {at.file for run in trace.passes for at in run.columns.location if at}
        shown = (cell for cell in self._cells.values() if cell.file in {*files, trace.main_file})
        trace.sources = {cell.file: cell.text for cell in shown}
        earlier = (
            min((last.node.pass_number for last in self._suspects if last.node), default=1) - 1
        )
        lost = f", and so did {counted(earlier, 'earlier pass')}" if earlier else ""
        trace.notices = [f"Times and gradients ended with the child process{lost}."]
        return trace

    def _pass(self, last: LastThread, status: Status, error: str) -> Pass:
        node = last.node
        assert node is not None
        columns, index = NodeColumns([node.name]), 0
        columns.location, columns.module = [node.location], [node.owner]
        run = Pass(status, last.thread, None, "backward", 0, None, columns)
        with suppress(OSError, TraceFileError):
            run, index = read_trace(self._folder.graph(node.pass_number)).passes[0], node.index
        run.number, run.status, run.error, run.stopped_at = node.pass_number, status, error, index
        run.columns.ran[index], run.columns.thread[index] = True, last.thread
        return run

    def _python_line(self) -> Location | None:
        for file, line in self._crash.faulting_frames():
            if cell := self._cells.get(file):
                line = cell.editor_line(line)
                text = "".join(cell.text.split("\n")[line - 1 : line]).strip()
                return Location(cell.file, line, text, cell.number)
        return None

    def finding(self, exit_status: int) -> Finding:
        forward_line = next((last.node.location for last in self._suspects if last.node), None)
        how = describe_exit(exit_status)
        return crash_finding(self.where(), how, forward_line, self._python_line())
