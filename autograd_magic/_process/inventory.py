"""Every thread of the process, native ones included."""

import re
import sys
import threading
import time
from dataclasses import replace

import psutil

from .._model import Thread
from .._model.process import ProcessSnapshot, ThreadStatus
from .debuggers import is_debugged
from .exit_blockers import children, thread_holds_up_exit
from .identity import engine_threads, os_name, python_threads
from .interpreter import Stack, thread_stack
from .native_stacks import libraries_on_stack

_KERNEL_PACKAGES = ("ipykernel", "IPython", "zmq.", "debugpy", "pydevd", "_pydev", "autograd_magic")
_POOL_LIBRARIES = {"omp": "OpenMP", "openblas": "OpenBLAS", "tbb": "TBB"}
_ENGINE_ROLES = ("autograd device", "reentrant pool")
_POOL_WAIT_SECONDS = 0.4  # LLVM's OpenMP threads spin for half of that after their work.
_pools: dict[int, str | None] = {}


def _belongs_to_kernel(thread: threading.Thread) -> bool:
    target = getattr(thread, "_target", None)
    homes = (type(thread).__module__, getattr(target, "__module__", None) or "")
    return any(home.startswith(_KERNEL_PACKAGES) for home in homes)


def _python_thread(native_id: int, thread: threading.Thread) -> Thread:
    if thread is threading.main_thread():
        return Thread(native_id, thread.name, "main")
    return Thread(native_id, thread.name, "kernel" if _belongs_to_kernel(thread) else "python")


def _pool_of(native_id: int, deadline: float) -> str | None:
    if native_id not in _pools and (libraries := libraries_on_stack(native_id, deadline)):
        pools = (
            pool
            for library in libraries
            for mark, pool in _POOL_LIBRARIES.items()
            if re.match(rf"lib(g|i|scipy_)?{mark}", library)
        )
        _pools[native_id] = next(pools, None)
    return _pools.get(native_id)


def _native_thread(native_id: int, name: str | None, deadline: float) -> Thread:
    if native_id in engine_threads:
        return engine_threads[native_id]
    if name and name.startswith("ZMQbg"):
        return Thread(native_id, name, "kernel")
    if pool := _pool_of(native_id, deadline):
        return Thread(native_id, f"{pool} worker", "intra-op pool")
    if name and re.fullmatch(r"pt_autograd_\d+", name):  # The engine's own name for them.
        return Thread(native_id, name, "autograd device")
    return Thread(native_id, name or "native thread", "unknown")


def _cpu_seconds() -> dict[int, float | None]:
    # On macOS psutil numbers threads 1, 2, 3..., which match no native id.
    if sys.platform != "darwin":
        try:
            return {t.id: t.user_time + t.system_time for t in psutil.Process().threads()}
        except psutil.Error:
            pass
    return dict.fromkeys([*python_threads(), *engine_threads])


def _status(
    native_id: int,
    cpu: float | None,
    thread: threading.Thread | None,
    stack: Stack,
    deadline: float,
) -> ThreadStatus:
    name = os_name(native_id)
    identity = (
        _python_thread(native_id, thread) if thread else _native_thread(native_id, name, deadline)
    )
    is_users = thread is not None and identity.role == "python"
    return ThreadStatus(
        **vars(identity),
        os_name=name,
        cpu_seconds=cpu,
        debugged=is_debugged(native_id, thread, stack),
        holds_up_exit=thread_holds_up_exit(thread, stack) if thread and is_users else None,
    )


def _fork_warning(threads: list[ThreadStatus]) -> str | None:
    if any(thread.role in _ENGINE_ROLES for thread in threads):
        problem = "cannot run backward, because the engine has started threads"
    elif any(thread.name == "OpenMP worker" for thread in threads):
        problem = "can hang in a parallel op, because OpenMP has started threads"
    else:
        return None
    return f'A forked child {problem}. Start children with the "spawn" method.'


def snapshot(activity: dict[Thread, str]) -> ProcessSnapshot:
    """Lists threads and children. `activity` says what each thread of the last trace did."""
    known = python_threads()
    ran = {thread.native_id: text for thread, text in activity.items()}
    threads, deadline = [], time.monotonic() + _POOL_WAIT_SECONDS
    for native_id, cpu in sorted(_cpu_seconds().items()):
        thread = known.get(native_id)
        stack = thread_stack(thread.ident or 0) if thread else []
        threads.append(
            replace(_status(native_id, cpu, thread, stack, deadline), ran=ran.pop(native_id, None))
        )
        stack.clear()  # It may hold this very frame.
    ended = [
        ThreadStatus(**vars(t), ran=text) for t, text in activity.items() if t.native_id in ran
    ]
    return ProcessSnapshot(threads, children(), _fork_warning(threads), ended)
