"""Interleaved timing, shared by the benchmarks."""

import gc
import platform
import statistics
import time
from collections.abc import Callable

import torch


def machine() -> str:
    return f"torch {torch.__version__}, Python {platform.python_version()}, {platform.machine()}"


def ratios(
    plain: Callable[[], object], variants: dict[str, Callable[[], object]], rounds: int
) -> tuple[float, dict[str, float]]:
    """The plain step's median seconds, and each variant's median divided by that."""
    runs = {"plain": plain, **variants}
    seconds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds + 1):
        for name, run in runs.items():
            gc.collect()  # Or one run would pay for the garbage of the run before.
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    return medians["plain"], {name: medians[name] / medians["plain"] for name in variants}
