"""A slot of thread-local state, which the engine copies to whichever thread runs a node."""

import ctypes
import sys
from functools import cache
from typing import Any

import torch

_KEY = "autograd_magic.pass"


def _add_reference(value: object) -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@cache
def _stashing_steals_reference() -> bool:
    """Torch 2.9 takes no reference to what it stashes, yet drops one later."""
    probe = object()
    before = sys.getrefcount(probe)
    torch._C._stash_obj_in_tls(_KEY, probe)
    steals = sys.getrefcount(probe) == before
    if steals:
        _add_reference(probe)
    return steals


def read_slot() -> Any:
    return torch._C._get_obj_in_tls(_KEY) if torch._C._is_key_in_tls(_KEY) else None


def write_slot(value: object) -> None:
    if value is None and hasattr(torch._C, "_remove_obj_from_tls"):
        torch._C._remove_obj_from_tls(_KEY)
        return
    if _stashing_steals_reference():
        _add_reference(value)
    torch._C._stash_obj_in_tls(_KEY, value)
