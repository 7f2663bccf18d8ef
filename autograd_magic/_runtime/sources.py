"""Tells the user's own code from libraries, and turns its frames into locations."""

import functools
import os
import site
import sysconfig
import traceback
from collections.abc import Callable
from types import CodeType, FrameType, SimpleNamespace
from typing import cast

import torch

from .._model.records import Cell, Location
from .._torch.compiled import original_code
from .._torch.tracebacks import is_our_file
from .._torch.trampolines import is_trampoline
from .file_texts import FileTexts

_MAX_SOURCE_CHARACTERS = 200_000


FindCell = Callable[[FrameType], Cell | None]


@functools.cache
def _library_folders() -> tuple[str, ...]:
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    folders += [*site.getsitepackages(), site.getusersitepackages(), *torch.__path__]
    # On Windows the environment's own root is listed too, and may hold the user's files.
    folders = [folder for folder in folders if not os.path.isdir(os.path.join(folder, "Scripts"))]
    return tuple(os.path.normcase(os.path.realpath(folder)) + os.sep for folder in folders)


@functools.lru_cache(maxsize=4096)
def _is_library_file(file: str) -> bool:
    path = os.path.normcase(os.path.realpath(file))
    installed = {"site-packages", "dist-packages"}.intersection(path.split(os.sep))
    return bool(installed) or path.startswith(_library_folders())


def _is_users(frame: FrameType) -> bool:
    file = frame.f_code.co_filename
    if is_our_file(file):
        return False
    if not file.startswith("<"):
        return not _is_library_file(file)
    # Libraries generate code under such names too, as dataclasses and torch.fx do.
    home = frame.f_globals.get("__file__")
    generated = ("<frozen", "<eval_with_key", "<timed ", "<magic-", "<decorator-gen")
    return not file.startswith(generated) and (
        not isinstance(home, str) or not _is_library_file(home)
    )


def _written_code(frame: FrameType) -> CodeType:
    """The code that was compiled from the frame's file."""
    code = frame.f_code
    outer = frame.f_back if is_trampoline(code) else None
    while outer is not None:
        real = outer.f_code
        is_alike = real.co_filename == code.co_filename and real.co_name == code.co_name
        if is_alike and not is_trampoline(real):
            return original_code(real)
        outer = outer.f_back
    return original_code(code)


class Sources:
    def __init__(self, find_cell: FindCell) -> None:
        self._find_cell = find_cell
        self.library_files: set[str] = set()
        """Files already known not to be the user's, for walks of the stack to skip quickly."""
        self.texts: dict[str, str] = {}
        self._files = FileTexts()
        self._uncertain: set[str] = set()
        """Files of which no one text is that of all the code that ran."""
        self._locations: dict[tuple[int, int], tuple[Location | None, CodeType]] = {}

    def locate(self, frame: FrameType) -> Location | None:
        """The frame's line, if it is the user's."""
        key = id(frame.f_code), frame.f_lasti
        known = self._locations.get(key)
        if known is None:
            line = frame.f_lineno or frame.f_code.co_firstlineno
            # The code object is kept so that its id stays taken.
            known = self._locations[key] = self._read(frame, line), frame.f_code
        return known[0]

    def innermost(self, frame: FrameType | None) -> Location | None:
        while frame is not None:
            if frame.f_code.co_filename not in self.library_files and (found := self.locate(frame)):
                return found
            frame = frame.f_back
        return None

    def raised_at(self, error: BaseException) -> Location | None:
        entries = reversed(list(traceback.walk_tb(error.__traceback__)))
        return next(filter(None, (self._read(frame, line) for frame, line in entries)), None)

    def line_in(self, code: CodeType, line: int) -> Location | None:
        """A line of code that need not be running, if it is the user's."""
        frame = SimpleNamespace(
            f_code=code, f_lineno=line, f_lasti=-line, f_globals={}, f_back=None
        )
        return self.locate(cast(FrameType, frame))

    def users_code(self) -> list[CodeType]:
        """The functions and cells of the user's that have been seen running."""
        return [code for location, code in list(self._locations.values()) if location]

    def notices(self) -> list[str]:
        return [
            f"{os.path.basename(file)} is no longer the code that ran, so the text of its lines is "
            "unknown. Reload it, or restart Python."
            for file in sorted(self._files.edited.copy())
        ]

    def _read(self, frame: FrameType, line: int) -> Location | None:
        file = frame.f_code.co_filename
        cell = self._find_cell(frame)
        if cell is not None:
            file, line, text = cell.file, cell.editor_line(line), cell.text
        elif _is_users(frame):
            text = self._files.text_of(_written_code(frame))
            if not text or self.texts.get(file, text) != text:
                self._uncertain.add(file)
                self.texts.pop(file, None)
        else:
            if not file.startswith("<"):
                self.library_files.add(file)
            return None
        if text and len(text) <= _MAX_SOURCE_CHARACTERS and file not in self._uncertain:
            self.texts[file] = text
        lines = text.split("\n", line)
        shown = lines[line - 1].strip() if text and line <= len(lines) else None
        return Location(file, line, shown, cell.number if cell else None)
