"""Keeps the crash record up to date with each thread's phase and node."""

import itertools
import time
from threading import get_native_id
from typing import Any

from ..capture.described import DescribedPass
from ..capture.environment import environment
from ..capture.session import Listener, Session
from ..crashes import layout
from ..crashes.store import Store
from ..crashes.writer import RecordWriter
from ..engine.live_pass import Gradients, PassWatcher
from ..model.passes import device_of
from ..model.records import Cell, PhaseKind
from ..process.identity import this_thread

_BACKWARD = layout.PHASES.index("backward")
_MAX_DESCRIPTIONS = 50_000


class CrashWatch(Listener):
    nearness = 50
    _is_taken = False

    def __init__(self, records: Store, cell: Cell | None) -> None:
        self._records, self._cell = records, cell
        self._writer: RecordWriter | None = None
        self._descriptions: dict[tuple[Any, ...], bytes] = {}
        self._pass_numbers = itertools.count(1)
        self.problem: str | None = None

    def joined(self, session: Session) -> None:
        if CrashWatch._is_taken:
            return  # A traced cell inside a guarded one.
        header = {
            "notebook": self._records.notebook,
            "began": time.time(),
            "cell": self._cell and self._cell.number,
            "cell_file": self._cell and self._cell.file,
            "environment": environment(),
        }
        try:
            self._writer = RecordWriter(self._records.new_path(), header)
        except OSError as error:
            self.problem = (
                f"No crash record is being kept, because {self._records.folder} cannot be written "
                f"({error.strerror}). Set %config AutogradMagics.crash_folder to another folder."
            )
        else:
            CrashWatch._is_taken = True

    def leaving(self, session: Session) -> None:
        writer, self._writer = self._writer, None
        if writer is not None:
            CrashWatch._is_taken = False
            writer.close()

    def phase_changed(self, kind: PhaseKind | None) -> None:
        if writer := self._writer:
            slot = writer.known_slot(get_native_id()) or writer.new_slot(this_thread())
            writer.memory[slot + layout.STATE_AT] = layout.PHASES.index(kind)

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        if self._writer is None:
            return []
        if len(self._descriptions) > _MAX_DESCRIPTIONS:
            self._descriptions.clear()
        return [_NodeWatch(self._writer, described, self._descriptions, next(self._pass_numbers))]


class _NodeWatch(PassWatcher):
    def __init__(
        self,
        writer: RecordWriter,
        described: DescribedPass,
        descriptions: dict[tuple[Any, ...], bytes],
        number: int,
    ) -> None:
        self._writer, self._descriptions, self._number = writer, descriptions, number
        self._columns, self._depth = described.columns, described.live.depth
        self._begun = 0
        self._before: dict[int, bytes] = {}
        """What each slot said before this pass: in a nested pass, the node that started it."""
        self.before_node, self.after_node = self._node_begins, self._node_ends

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        writer, columns = self._writer, self._columns
        memory = writer.memory
        if memory.closed:
            return  # The pass has outlasted its cell.
        slot = writer.known_slot(get_native_id()) or writer.new_slot(
            this_thread(device=device_of(columns.gradients[index]), depth=self._depth)
        )
        if slot not in self._before:
            self._before[slot] = memory[slot + layout.STATE_AT : slot + layout.SLOT_BYTES]
        # Locations and single specs are shared objects that live as long as the session.
        specs, owner = columns.gradients[index], columns.parameter[index] or columns.module[index]
        specs_key = id(specs) if specs and len(specs) == 1 else specs
        key = columns.name[index], owner, id(columns.location[index]), specs_key
        text = self._descriptions.get(key) or self._descriptions.setdefault(
            key, self._describe(index)
        )
        memory[slot + layout.NODE_AT : slot + layout.NODE_AT + len(text)] = text
        self._begun += 1
        state = _BACKWARD, True, self._number, index, self._begun, len(columns.name)
        layout.STATE.pack_into(memory, slot + layout.STATE_AT, *state)

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        slot = self._writer.known_slot(get_native_id())
        if slot and not self._writer.memory.closed:
            self._writer.memory[slot + layout.STATE_AT + layout.IN_NODE_OFFSET] = False

    def _describe(self, index: int) -> bytes:
        columns = self._columns
        location, specs = columns.location[index], columns.gradients[index] or ()
        shapes = (f"{list(spec.shape or ())} {spec.dtype}" for spec in specs if spec)
        fields = {
            "name": columns.name[index],
            "owner": columns.parameter[index] or columns.module[index],
            "location": location and vars(location),
            "device": device_of(specs),
            "shapes": ", ".join(shapes) or None,
        }
        return layout.block(fields, layout.NODE_BYTES)

    def finish(self, error: BaseException | None) -> None:
        memory = self._writer.memory
        for slot, earlier in list(self._before.items()) if not memory.closed else ():
            start = slot + layout.STATE_AT
            # The caller's phase has moved on already, and only its node is ours to put back.
            keep = 1 if slot == self._writer.known_slot(get_native_id()) else 0
            memory[start + keep : start + len(earlier)] = earlier[keep:]
