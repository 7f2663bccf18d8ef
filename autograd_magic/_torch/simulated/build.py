"""Compiles the device guard, once for each version of it and of torch.

One small file needs only a compiler, where `torch.utils.cpp_extension` would add ninja and
setuptools to what a lesson must install.
"""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

_SOURCE = Path(__file__).with_name("device_guard.cpp")


class BuildError(Exception):
    pass


def _compiler() -> list[str]:
    if sys.platform == "win32":
        raise BuildError("they cannot be built on Windows. They work under WSL")
    candidates = [os.environ["CXX"]] if os.environ.get("CXX") else ["c++", "g++", "clang++"]
    for command in map(shlex.split, candidates):
        if shutil.which(command[0]):
            return command
    raise BuildError(
        "there is no C++ compiler. Install one (`apt install g++`, or `xcode-select --install` "
        "on a Mac), or name it in the CXX environment variable"
    )


def _cached_library() -> Path:
    identity = _SOURCE.read_bytes() + f"{torch.__version__} {torch.__file__}".encode()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return cache / "autograd_magic" / f"device_guard-{hashlib.sha256(identity).hexdigest()[:16]}.so"


def _compile(output: Path) -> None:
    homes = Path(torch.__file__).parent, Path(sys.prefix)  # conda keeps headers in the second.
    command = [
        *_compiler(),
        *("-shared", "-fPIC", "-std=c++20", str(_SOURCE), "-o", str(output)),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{home / 'include'}" for home in homes),
        *(f"{flag}{home / 'lib'}" for home in homes for flag in ("-L", "-Wl,-rpath,")),
        "-lc10",
    ]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BuildError(
            f"the C++ compiler failed. It needs C++20, and said:\n{done.stderr[-2000:]}"
        )


def built_library() -> Path:
    library = _cached_library()
    if not library.exists():
        try:
            library.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                _compile(Path(folder) / library.name)
                (Path(folder) / library.name).replace(library)
        except OSError as error:
            raise BuildError(
                f"{error}. Set XDG_CACHE_HOME to a folder that can be written"
            ) from None
    return library
