"""Measurements that need a process of their own. Memory is read from Linux's /proc."""

import gc
import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar
from unittest import mock

Result = TypeVar("Result")


def in_new_process(function: Callable[..., Result], *args: object) -> Result:
    # So that glibc hands freed tensors back at once, and the resident size is what is alive.
    with (
        mock.patch.dict(os.environ, MALLOC_MMAP_THRESHOLD_="65536", OMP_NUM_THREADS="1"),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
    ):
        return pool.submit(function, *args).result()


def _status_bytes(field: str) -> int:
    match = re.search(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match is not None
    return int(match[1]) * 1024


def resident_bytes() -> int:
    gc.collect()
    return _status_bytes("VmRSS")


def peak_bytes_of(run: Callable[[], object]) -> int:
    """How far the resident size rose above where it began."""
    before = resident_bytes()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the earlier peak.
    run()
    return _status_bytes("VmHWM") - before
