"""Whether the process has loaded C++ code, other than torch's, that can call the engine."""

import functools
import mmap
import os
import re
import sys
from pathlib import Path

import torch

_ENGINE_SYMBOLS = (
    b"_ZNK2at6Tensor9_backward",
    b"_ZN5torch8autograd8backward",
    b"_ZN5torch8autograd4grad",
)
_SYMBOLS_WITHIN_BYTES = 4 << 20
_TORCH = os.path.dirname(os.path.realpath(torch.__file__)) + os.sep


def _is_torchs_own(library: str) -> bool:
    """Whether the library is part of torch. conda keeps some outside the package."""
    return library.startswith(_TORCH) or os.path.basename(library).startswith("libtorch")


@functools.cache
def _calls_engine(library: str) -> bool:
    try:
        with (
            open(library, "rb") as file,
            mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
        ):
            links_torch = data.find(b"libtorch_cpu", 0, _SYMBOLS_WITHIN_BYTES) >= 0
            return links_torch and any(
                data.find(symbol, 0, _SYMBOLS_WITHIN_BYTES) >= 0 for symbol in _ENGINE_SYMBOLS
            )
    except (OSError, ValueError):
        return False


@functools.lru_cache(maxsize=1)
def _any_library_calls_engine(size_of_libraries: bytes) -> bool:
    """Searches the loaded libraries. The argument makes the cache miss once another is loaded."""
    maps = os.fsdecode(Path("/proc/self/maps").read_bytes())
    libraries = set(re.findall(r" r-xp \S+ \S+ \S+ +(/.*)", maps))
    return any(_calls_engine(path) for path in libraries if not _is_torchs_own(path))


def native_caller_is_loaded() -> bool:
    try:
        status = Path("/proc/self/status").read_bytes()
        return _any_library_calls_engine(status.partition(b"VmLib:")[2].partition(b"\n")[0])
    except OSError:
        return "torch.utils.cpp_extension" in sys.modules or bool(torch.ops.loaded_libraries)
