"""What Python would wait for if it tried to exit now."""

import multiprocessing
import threading

import psutil

from .._model.process import ChildStatus
from .interpreter import Stack


def thread_holds_up_exit(thread: threading.Thread, frames: Stack) -> str | None:
    stack = [(frame.f_globals.get("__name__", ""), frame.f_code.co_name) for frame in frames]
    if thread is threading.main_thread() or not stack:
        return None
    if ("concurrent.futures.thread", "_worker") in stack:
        is_idle = stack[0] == ("concurrent.futures.thread", "_worker")
        return None if is_idle else "its pool is running a task, which Python waits for"
    if ("multiprocessing.queues", "_feed") in stack and stack[0][0] == "multiprocessing.connection":
        return "it is writing to a multiprocessing queue that nobody is reading"
    if ("concurrent.futures.process", "run") in stack:
        is_busy = bool(getattr(thread, "pending_work_items", None))
        return "its process pool has tasks, which Python waits for" if is_busy else None
    return None if thread.daemon else "it is not a daemon thread, so Python waits for it to end"


def children() -> list[ChildStatus]:
    # A process pool shuts down its own workers; its manager thread is flagged while they are busy.
    pooled = {pid for t in threading.enumerate() for pid in getattr(t, "processes", None) or ()}
    started = {child.pid: child for child in multiprocessing.active_children()}
    found = []
    for process in psutil.Process().children():
        child = started.get(process.pid)
        try:
            name = child.name if child else process.name()
        except psutil.Error:
            continue  # It has just ended.
        is_joined = child is not None and not child.daemon and process.pid not in pooled
        reason = "it is not a daemon process, so Python waits for it to end" if is_joined else None
        found.append(ChildStatus(process.pid, name, reason))
    return found
