"""A lock on a record says that its writer is alive.

The system drops it when the process dies, however that happens, and unlike a process id it is
never reused and means the same in another container.
"""

import os
import sys
from pathlib import Path

from .layout import FILE_BYTES

held_by_us: set[Path] = set()
"""Our own records. They must not be opened again: closing any descriptor drops the lock."""


def try_lock(descriptor: int) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            os.lseek(descriptor, FILE_BYTES, os.SEEK_SET)  # Past the end, so reading still works.
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        else:
            import fcntl

            fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, FILE_BYTES)
    except OSError:
        return False
    return True


def is_abandoned(path: Path) -> bool:
    """Whether the record's writer has died. False whenever we cannot tell."""
    if path in held_by_us:
        return False
    try:
        descriptor = os.open(path, os.O_RDWR)
    except OSError:
        return False
    try:
        return try_lock(descriptor)
    finally:
        os.close(descriptor)
