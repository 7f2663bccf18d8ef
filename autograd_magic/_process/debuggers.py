"""Which debuggers are attached, and which threads they follow. Opens no connection."""

import bdb
import sys
import threading
from typing import Any

from .interpreter import Stack

bridged_threads: set[int] = set()
"""Engine threads that we have handed to a debugger."""


def attached_pydevd() -> Any:
    """The debugger behind debugpy and PyCharm, if a client has set it running."""
    pydevd = sys.modules.get("pydevd")
    debugger = getattr(pydevd, "get_global_debugger", lambda: None)()
    is_live = getattr(debugger, "ready_to_run", False) and not _is_disposed(debugger)
    return debugger if is_live else None


def pydevd_follows_all_threads() -> bool:
    """Whether pydevd uses `sys.monitoring`, which it can from Python 3.12 on."""
    return bool(getattr(sys.modules.get("pydevd"), "PYDEVD_USE_SYS_MONITORING", False))


def _is_disposed(debugger: Any) -> bool:
    return bool(getattr(debugger, "pydb_disposed", False))


def pdb_behind(tracer: object) -> bdb.Bdb | None:
    owner = getattr(tracer, "__self__", None)
    return owner if isinstance(owner, bdb.Bdb) else None


def is_debugged(native_id: int, thread: threading.Thread | None, stack: Stack) -> bool:
    if native_id in bridged_threads or any(pdb_behind(frame.f_trace) for frame in stack):
        return True
    followed = hasattr(thread, "additional_info") and not getattr(thread, "pydev_do_not_trace", 0)
    return followed and attached_pydevd() is not None
