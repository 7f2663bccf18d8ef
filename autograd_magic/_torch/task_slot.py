"""A slot of thread-local state, which the engine copies to whichever thread runs a node."""

import ctypes
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from .._process.identity import python_thread
from . import private

_KEY = "autograd_magic.pass"
_HAS_THREAD_STATE = private.has(private.Feature.THREAD_STATE)
_fallback: dict[int, object] = {}
"""Where torch has no such state: each thread's value, with the latest written last."""


def _add_reference(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@cache
def _stashing_steals_reference() -> bool:
    """Torch 2.9 takes no reference to what it stashes, yet drops one later."""
    probe = object()
    before = sys.getrefcount(probe)
    private.put_in_thread_state(_KEY, probe)
    steals = sys.getrefcount(probe) == before
    if steals:
        _add_reference(probe)
    return steals


def read_slot() -> Any:
    if _HAS_THREAD_STATE:
        return private.get_from_thread_state(_KEY) if private.is_in_thread_state(_KEY) else None
    ident = threading.get_ident()
    if ident in _fallback or python_thread(ident):
        return _fallback.get(ident)
    return next(reversed(list(_fallback.values())), None)  # One of the engine's threads.


def write_slot(value: object) -> None:
    if not _HAS_THREAD_STATE:
        _fallback.pop(threading.get_ident(), None)
        if value is not None and (python_thread(threading.get_ident()) or value is not read_slot()):
            _fallback[threading.get_ident()] = value
    elif value is None and private.remove_from_thread_state:
        private.remove_from_thread_state(_KEY)
    else:
        if _stashing_steals_reference():
            _add_reference(value)
        private.put_in_thread_state(_KEY, value)


def _task_by_slot() -> int:
    value = read_slot()
    return -1 if value is None else id(value)


current_task: Callable[[], int] = private.current_task or _task_by_slot
"""The same for all nodes of one call of the engine, and -1 outside any."""
