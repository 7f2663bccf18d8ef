"""The magics: parse the options, run the cell, show the result.

Anything that imports torch or matplotlib is imported when a magic first runs.
"""

import sys
from argparse import Namespace
from collections.abc import Callable
from functools import cached_property
from inspect import cleandoc
from typing import TYPE_CHECKING, Any, TypeVar

from IPython.core.error import UsageError
from IPython.core.magic import (
    Magics,
    line_cell_magic,
    magics_class,
    needs_local_scope,
    no_var_expand,
)
from IPython.display import display
from traitlets import Bool, List, Unicode

from .shell.options import Options, threads_options, trace_options

if TYPE_CHECKING:
    from .shell.runner import CellCode
    from .thread_report import ThreadReporter
    from .trace import Trace

Method = TypeVar("Method", bound=Callable[..., Any])

_TRACE_OPTIONS = trace_options("%%backward_trace")
_THREADS_CELL_OPTIONS = trace_options("%%autograd_threads")
_THREADS_OPTIONS = threads_options()


def _documented(options: Options) -> Callable[[Method], Method]:
    def add_options_to_help(method: Method) -> Method:
        method.__doc__ = f"{cleandoc(method.__doc__ or '')}\n\n{options.format_help()}"
        return method

    return add_options_to_help


@magics_class
class AutogradMagics(Magics):
    """Lasting defaults are set with `%config AutogradMagics.NAME = VALUE`."""

    shell: Any

    light = Bool(False, help="Always trace as with --light.").tag(config=True)
    quiet = Bool(False, help="Always trace as with --quiet.").tag(config=True)
    mute = List(Unicode(), help="Kinds of finding to leave out always.").tag(config=True)

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self._typed_cell = ""

    @cached_property
    def _threads(self) -> "ThreadReporter":
        from .thread_report import ThreadReporter

        return ThreadReporter()

    def _cell_begins(self, info: Any) -> None:
        from .shell.cells import is_inside_cell

        if not is_inside_cell():  # %%capture runs its body as a cell of its own.
            self._typed_cell = info.raw_cell

    @no_var_expand
    @needs_local_scope
    @line_cell_magic
    @_documented(_TRACE_OPTIONS)
    def backward_trace(
        self, line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None
    ) -> object:
        """Run a training step and show what its backward passes did.

        The code runs once, in your namespace, with the same results as in a plain cell. For each
        node of the autograd graph you get its time, thread, device, module and source line.

            %%backward_trace -o trace
            loss = model(batch).mean()
            loss.backward()

        Or, for one statement:

            %backward_trace model(batch).mean().backward()

        Include the forward pass: nodes that an earlier cell made have no line or module.
        """
        from .shell.runner import CellCode

        if cell is None:
            options, statement = _TRACE_OPTIONS.split(line)
            if not statement:
                raise UsageError("%backward_trace needs a statement, such as `loss.backward()`.")
            return self._trace(
                lambda: CellCode.of_statement(self.shell, statement), options, local_ns
            )
        options = _TRACE_OPTIONS.parse_line(line)
        return self._trace(lambda: self._cell_code("backward_trace", line, cell), options)

    @no_var_expand
    @line_cell_magic
    @_documented(_THREADS_OPTIONS)
    def autograd_threads(self, line: str, cell: str | None = None) -> object:
        """List the process's threads, and what each ran in the last trace.

        As a cell magic it is %%backward_trace, opened on the thread timeline.
        """
        if cell is not None:
            options = _THREADS_CELL_OPTIONS.parse_line(line)
            return self._trace(
                lambda: self._cell_code("autograd_threads", line, cell), options, view="timeline"
            )
        options = _THREADS_OPTIONS.parse_line(line)
        report = self._threads.report()
        if options.output:
            self.shell.user_ns[options.output] = report
        display(report)
        return None

    def _cell_code(self, magic: str, line: str, cell: str) -> "CellCode":
        from .shell.runner import CellCode

        return CellCode.of_cell(self.shell, self._typed_cell, f"%%{magic} {line}".strip(), cell)

    def _trace(
        self,
        compile_code: Callable[[], "CellCode"],
        options: Namespace,
        local_ns: dict[str, Any] | None = None,
        view: str | None = None,
    ) -> object:
        from .recording import record
        from .shell.error_display import trim_next_traceback

        try:
            code = compile_code()
            recording = record(
                light=options.light or self.light, mute=[*self.mute, *(options.mute or ())]
            )
            try:
                return code.run(recording, local_ns)
            finally:
                recording.trace.main_file = code.cell.file
                recording.trace.sources[code.cell.file] = code.cell.text
                self._deliver(recording.trace, options, view)
        except BaseException:
            trim_next_traceback(self.shell)
            raise

    def _deliver(self, trace: "Trace", options: Namespace, view: str | None) -> None:
        """Whatever goes wrong here, the cell's own result or exception stands."""
        self._threads.note(trace)
        if options.output:
            self.shell.user_ns[options.output] = trace
        if options.save:
            try:
                trace.save(options.save)
            except Exception as error:
                print(f"The trace was not saved: {error}", file=sys.stderr)
        if not (options.quiet or self.quiet):
            try:
                self._show(trace, options, view)
            except Exception as error:
                print(f"The trace could not be shown: {error!r}", file=sys.stderr)

    def _show(self, trace: "Trace", options: Namespace, view: str | None) -> None:
        from .widgets import show

        show(trace, view=view, widget=options.widget)


def register(shell: Any) -> None:
    unregister(shell)
    magics = AutogradMagics(shell)
    shell.register_magics(magics)
    shell.events.register("pre_run_cell", magics._cell_begins)


def unregister(shell: Any) -> None:
    manager = shell.magics_manager
    magics = manager.registry.pop(AutogradMagics.__name__, None)
    if magics is None:
        return
    shell.events.unregister("pre_run_cell", magics._cell_begins)
    if magics in shell.configurables:
        shell.configurables.remove(magics)
    for kind, table in magics.magics.items():
        for name in table:
            manager.magics[kind].pop(name, None)
