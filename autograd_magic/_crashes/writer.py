"""Writes a crash record through a memory map, which the system saves even after `SIGKILL`."""

import errno
import faulthandler
import itertools
import mmap
import os
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from .._model import Thread
from . import layout, locks, store

_CREATE = os.O_RDWR | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


class RecordWriter:
    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self._slots: dict[int, int] = {}
        self._slot_numbers = itertools.count()
        with ExitStack() as exits:
            descriptor = os.open(path, _CREATE, 0o600)
            exits.callback(store.remove, path)
            file = exits.enter_context(os.fdopen(descriptor, "r+b"))
            if not locks.try_lock(descriptor):
                raise OSError(errno.ENOLCK, "Files cannot be locked there", str(path.parent))
            locks.held_by_us.add(path)
            exits.callback(locks.held_by_us.discard, path)
            # Written in full now: on a full disk, touching a hole in the map would kill us.
            file.write(layout.block(header, layout.HEADER_BYTES).ljust(layout.FILE_BYTES, b"\0"))
            file.flush()
            self.memory = exits.enter_context(mmap.mmap(descriptor, layout.FILE_BYTES))
            stacks = os.open(store.stacks_of(path), _CREATE, 0o600)
            exits.callback(os.close, stacks)
            exits.callback(_restore_faulthandler, faulthandler.is_enabled())
            faulthandler.enable(stacks, all_threads=True)
            self._exits = exits.pop_all()

    def known_slot(self, native_id: int) -> int | None:
        return self._slots.get(native_id)

    def new_slot(self, thread: Thread) -> int:
        """The offset of the thread's slot. With too many threads, the oldest is reused."""
        offset = layout.HEADER_BYTES + next(self._slot_numbers) % layout.SLOTS * layout.SLOT_BYTES
        others = {key: taken for key, taken in self._slots.items() if taken != offset}
        self._slots = {**others, thread.native_id: offset}
        described = layout.block(vars(thread), layout.THREAD_BYTES)
        self.memory[offset : offset + layout.SLOT_BYTES] = described.ljust(layout.SLOT_BYTES, b"\0")
        return offset

    def close(self) -> None:
        self._exits.close()


def _restore_faulthandler(was_enabled: bool) -> None:
    faulthandler.disable()
    if was_enabled and sys.__stderr__ is not None:
        # There is no asking where it wrote before, but ipykernel and `-X faulthandler` use this.
        with suppress(OSError, ValueError):
            faulthandler.enable(sys.__stderr__, all_threads=True)
