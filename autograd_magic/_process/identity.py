"""Says what kind of thread the current one is."""

import threading
from pathlib import Path

from .._model import Thread
from .._model.text import legible_name

# The engine moves a pass to its pool when the calling thread is this deep in nested passes.
_POOL_DEPTH = 60

engine_threads: dict[int, Thread] = {}
"""The engine's own threads that have been seen running a node. They live as long as the process."""


def os_name(native_id: int) -> str | None:
    try:
        return Path(f"/proc/self/task/{native_id}/comm").read_text(errors="replace").strip()
    except OSError:
        return None


def listed_threads() -> list[threading.Thread]:
    """`threading.enumerate()` without its lock, which an interrupt can leave held on 3.14."""
    active = vars(threading).get("_active")
    return threading.enumerate() if active is None else list(active.copy().values())


def python_threads() -> dict[int, threading.Thread]:
    """Threads that Python started, by native id. `threading` also lists others, as dummies."""
    return {
        thread.native_id: thread
        for thread in listed_threads()
        if thread.native_id is not None and type(thread).__name__ != "_DummyThread"
    }


def python_thread(ident: int) -> Thread | None:
    """The thread, if Python started it. `current_thread()` would leave a dummy for any other."""
    for native_id, thread in python_threads().items():
        if thread.ident == ident:
            is_main = thread is threading.main_thread()
            return Thread(native_id, thread.name, "main" if is_main else "python")
    return None


def this_thread(*, device: str | None = None, depth: int | None = None) -> Thread:
    """Describes the current thread. Give `depth` when it runs another's node, on `device`."""
    native_id = threading.get_native_id()
    if native_id in engine_threads:
        return engine_threads[native_id]
    if thread := python_thread(threading.get_ident()):
        return thread
    name = os_name(native_id)
    if depth is None:
        return Thread(native_id, name or "native thread", "unknown")
    if depth >= _POOL_DEPTH:
        # A pool thread inherits the OS name of whichever thread spawned it, which would mislead.
        number = sum(known.role == "reentrant pool" for known in engine_threads.values())
        found = Thread(native_id, f"autograd pool {number}", "reentrant pool")
    else:
        found = Thread(native_id, name or f"autograd {device}", "autograd device", device)
    return engine_threads.setdefault(native_id, found)


def thread_name(native_id: int) -> str:
    known = engine_threads.get(native_id) or python_threads().get(native_id)
    return legible_name(known.name if known else os_name(native_id) or f"thread {native_id}")
