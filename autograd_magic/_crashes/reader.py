"""Reads back what a dead process was doing."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._model import Location, Thread
from .._model.checked import Reader, dict_of, integer, number, optional, record, text
from .._model.decode import read_thread
from . import layout, store

_FRAME = re.compile(r'^ +File "(?P<file>.*)", line (?P<line>\d{1,9}) in ', re.MULTILINE)
_MAX_STACK_BYTES = 100_000
_header: Reader[dict[str, Any]] = record(
    dict,
    notebook=text,
    began=number,
    cell=optional(integer),
    cell_file=optional(text),
    environment=dict_of(optional(text)),
)


@dataclass(frozen=True)
class LastNode:
    name: str
    owner: str | None
    """Its parameter or its module."""
    location: Location | None
    device: str | None
    shapes: str | None
    is_running: bool
    pass_number: int
    index: int
    position: int
    total: int


@dataclass(frozen=True)
class LastThread:
    thread: Thread
    phase: str | None
    node: LastNode | None


@dataclass
class Crash:
    header: dict[str, Any] = field(default_factory=dict)
    threads: list[LastThread] = field(default_factory=list)
    stacks: str = ""
    is_torn: bool = False

    @property
    def phase(self) -> str | None:
        phases = {last.phase for last in self.threads}
        return next((p for p in ("backward", "optimizer", "forward") if p in phases), None)

    @property
    def cause(self) -> str | None:
        found = re.search(r"(?:Fatal Python error|Windows fatal exception): (.*)", self.stacks)
        return found[1] if found else None

    def faulting_frames(self) -> list[tuple[str, int]]:
        """Files and lines on the thread that took the signal, innermost first."""
        stack = self.stacks.partition("Current thread ")[2].partition("\n\n")[0]
        return [(frame["file"], int(frame["line"])) for frame in _FRAME.finditer(stack)]

    def suspects(self) -> list[LastThread]:
        """The threads that were inside a node, or failing those, between two."""
        in_pass = [last for last in self.threads if last.node is not None]
        return [last for last in in_pass if last.node and last.node.is_running] or in_pass


def _location(texts: dict[str, str]) -> Location | None:
    if not texts["file"]:
        return None
    try:
        cell = integer(int(texts["cell"])) if texts["cell"] else None
        return Location(texts["file"], integer(int(texts["line"])), texts["text"] or None, cell)
    except ValueError:
        raise layout.TornBlock from None


def _last_thread(content: bytes, offset: int, crash: Crash) -> LastThread | None:
    thread = layout.read_block(content, offset, read_thread)
    if thread is None:
        return None
    phase, is_running, *numbers = layout.STATE.unpack_from(content, offset + layout.STATE_AT)
    node = None
    try:
        if numbers[0]:
            texts = layout.read_node_block(content, offset + layout.NODE_AT)
            owner, device, shapes = (texts[name] or None for name in ("owner", "device", "shapes"))
            described = texts["name"], owner, _location(texts), device, shapes
            node = LastNode(*described, bool(is_running), *numbers)
    except layout.TornBlock:
        crash.is_torn = True
    return LastThread(thread, layout.PHASES[phase], node)


def read_crash(path: Path) -> Crash:
    """Reads as much of a record as is intact."""
    crash = Crash()
    with path.open("rb") as file:
        content = file.read(layout.FILE_BYTES)
    crash.is_torn = len(content) < layout.FILE_BYTES
    with suppress(layout.TornBlock):
        crash.header = layout.read_block(content, 0, _header) or {}
    crash.is_torn |= not crash.header
    for offset in range(
        layout.HEADER_BYTES, len(content) - layout.SLOT_BYTES + 1, layout.SLOT_BYTES
    ):
        try:
            if last := _last_thread(content, offset, crash):
                crash.threads.append(last)
        except (layout.TornBlock, IndexError):
            crash.is_torn = True
    if (stacks := store.stacks_of(path)).is_file():
        with stacks.open("rb") as file:
            dump = file.read(_MAX_STACK_BYTES).decode(errors="replace")
        crash.stacks = dump.partition("\nExtension modules:")[0].strip()
    return crash
