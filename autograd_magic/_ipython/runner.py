"""Runs a magic's code the way that IPython runs a plain cell."""

import ast
import inspect
import io
import sys
import tokenize
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager
from types import CodeType
from typing import Any

from IPython.core.error import UsageError

from .._cells.files import set_count
from .._cells.lines import unjoined
from .._cells.lookup import find_cell, known_cells, running_cells
from .._model.records import Cell
from .._process.code_objects import calls_user_code, inner_scopes

_AWAIT_REFUSAL = (
    "Top-level await cannot run inside a magic, and nothing was run. In a plain cell, put the "
    "code under `with autograd_magic.record() as recording:` and show `recording.trace`."
)


def _calling_cells() -> Iterator[tuple[Cell, int]]:
    """The cells on the stack, innermost first, each with its current line."""
    for frame, line in traceback.walk_stack(sys._getframe()):
        if cell := find_cell(frame):
            yield cell, cell.editor_line(line)


def _ends_in_semicolon(source: str) -> bool:
    layout = (tokenize.ENDMARKER, tokenize.NL, tokenize.NEWLINE, tokenize.COMMENT)
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return [token.string for token in tokens if token.type not in layout][-1:] == [";"]


class CellCode:
    """A magic's code, compiled so that its lines have the numbers that the editor shows."""

    @classmethod
    def of_cell(cls, shell: Any, typed: str, heading: str, body: str) -> "CellCode":
        """`typed` is the cell being executed, which may have more above the magic's heading."""
        above, found, below = typed.rpartition(body.rstrip())
        if not (body.strip() and found and "%%" in above) or below.strip():
            above, typed = heading + "\n", f"{heading}\n{body}"
        blank_start = body[: len(body) - len(body.lstrip())]  # IPython will drop these lines.
        return cls._cached(shell, typed, (above + blank_start).count("\n"), body, typed)

    @classmethod
    def of_statement(cls, shell: Any, statement: str) -> "CellCode":
        cell, line = next(_calling_cells(), (None, 1))
        typed = cell.text if cell else f"%backward_trace {statement}"
        # Under the cell's own name, the statement would replace the cell's text in tracebacks.
        identity = f"{typed}\n# line {line}: {statement}"
        return cls._cached(shell, typed, line - 1, statement, identity, cell.file if cell else None)

    @classmethod
    def _cached(
        cls,
        shell: Any,
        typed: str,
        lines_above: int,
        body: str,
        identity: str,
        part_of_file: str | None = None,
    ) -> "CellCode":
        """`identity` decides the file name, which a debugger works out from the cell's text too."""
        callers = [cell for cell, _ in _calling_cells()]
        number = callers[-1].number if callers else shell.execution_count
        # As comments, since the tools behind tracebacks parse the whole text.
        above = [f"# {line}\n" for line in typed.split("\n")[:lines_above]]
        python = unjoined(shell.transform_cell(body), body)
        source = "".join(above) + "\n" * (lines_above - len(above)) + python
        file = shell.compile.cache(source, number, raw_code=identity)
        set_count(shell, file, number)
        known_cells[file] = Cell(part_of_file or file, number, typed)
        return cls(shell, known_cells[file], file, source)

    def __init__(self, shell: Any, cell: Cell, file: str, source: str) -> None:
        self._shell, self.cell, self.source = shell, cell, source
        statements = shell.transform_ast(shell.compile.ast_parse(source, filename=file)).body
        is_silenced = bool(statements) and _ends_in_semicolon(source)
        self._steps, self._last = self._compile(statements, file, is_silenced)
        self.statements = [*self._steps, *([self._last] if self._last else [])]
        if any(code.co_flags & inspect.CO_COROUTINE for code in self.statements):
            raise UsageError(_AWAIT_REFUSAL)

    def _compile(
        self, statements: list[ast.stmt], file: str, is_silenced: bool
    ) -> tuple[list[CodeType], CodeType | None]:
        shown = "none" if is_silenced else self._shell.ast_node_interactivity
        last = statements[-1] if statements and shown != "none" else None
        value: ast.expr | None = None
        if isinstance(last, ast.Expr):
            statements, value = statements[:-1], last.value
        elif last is not None and shown == "last_expr_or_assign":
            targets = last.targets if isinstance(last, ast.Assign) else [getattr(last, "target", 0)]
            is_assignment = isinstance(last, ast.Assign | ast.AugAssign | ast.AnnAssign)
            if is_assignment and len(targets) == 1 and isinstance(targets[0], ast.Name):
                value = ast.copy_location(ast.Name(targets[0].id, ast.Load()), last)

        compiler = self._shell.compile
        with compiler.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if self._shell.autoawait else 0):
            steps = [
                compiler(ast.Interactive([statement]), file, "single")
                if shown == "all"
                else compiler(ast.Module([statement], []), file, "exec")
                for statement in statements
            ]
            return steps, compiler(ast.Expression(value), file, "eval") if value else None

    def run(self, around: AbstractContextManager[Any], local_ns: dict[str, Any] | None) -> object:
        """Returns the value that a plain cell would display."""
        global_ns = self._shell.user_global_ns
        local_ns = self._shell.user_ns if local_ns is None else local_ns
        if local_ns is not self._shell.user_ns and any(map(inner_scopes, self.statements)):
            global_ns = {**global_ns, **local_ns}  # Under `exec`, such a scope sees no locals.
        running_cells.append(self.cell)
        try:
            with around:
                return self._execute(global_ns, local_ns)
        finally:
            running_cells.pop()

    @calls_user_code
    def _execute(self, global_ns: dict[str, Any], local_ns: dict[str, Any]) -> object:
        for step in self._steps:
            exec(step, global_ns, local_ns)
        return eval(self._last, global_ns, local_ns) if self._last else None
