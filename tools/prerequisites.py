"""What some tests need that pip does not bring. Run as a program, this installs what it can.

It never asks for a password, and never fails: the tests say what is still missing.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

MODEL_NAME = "distilbert/distilgpt2"
_BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
_DOWNLOAD_BROWSER = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
_PRINT_DOWNLOADED_BROWSER = """
from playwright.sync_api import sync_playwright
with sync_playwright() as playwright:
    print(playwright.chromium.executable_path)
"""


@dataclass(frozen=True)
class Prerequisite:
    name: str
    is_present: Callable[[], bool]
    command: str
    """What a person can run to get it."""
    debian_packages: tuple[str, ...] = ()


def _output(*command: str, feed: str = "") -> str | None:
    """`None` if the command is not there, or fails."""
    try:
        done = subprocess.run(command, input=feed, capture_output=True, text=True, errors="replace")
    except OSError:
        return None
    return done.stdout.strip() if done.returncode == 0 else None


@cache
def browser_path() -> str | None:
    def first_that_starts(*names: str) -> str | None:
        # Ubuntu's is a stub until its snap is there, and a downloaded one may lack libraries.
        paths = filter(None, map(shutil.which, names))
        return next((path for path in paths if _output(path, "--version") is not None), None)

    return first_that_starts(os.environ.get("CHROMIUM", ""), *_BROWSERS) or first_that_starts(
        _output(sys.executable, "-c", _PRINT_DOWNLOADED_BROWSER) or ""
    )


@cache
def _has_compiler() -> bool:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    options = ["-std=c++20", "-fsyntax-only", f"-I{sysconfig.get_path('include')}", "-xc++", "-"]
    source = "#include <Python.h>\n#include <concepts>\n"
    return _output(*compiler, *options, feed=source) is not None


@cache
def _has_model() -> bool:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for file in ("config.json", "tokenizer.json", "model.safetensors"):
        if not isinstance(try_to_load_from_cache(MODEL_NAME, file), str):
            try:
                hf_hub_download(MODEL_NAME, file)
            except Exception:  # Each HTTP library that the hub has used has errors of its own.
                return False
    return True


def _by_system(debian: str, fedora: str, other: str) -> str:
    if shutil.which("apt-get"):
        return f"sudo apt-get install {debian}"
    return f"sudo dnf install {fedora}" if shutil.which("dnf") else other


BROWSER = Prerequisite(
    "Chromium",
    lambda: browser_path() is not None,
    _by_system("chromium", "chromium", shlex.join(_DOWNLOAD_BROWSER)),
    ("chromium", "fonts-dejavu-core"),
)
COMPILER = Prerequisite(
    "a C++20 compiler and Python's headers",
    _has_compiler,
    _by_system(
        "g++ python3-dev",
        "gcc-c++ python3-devel",
        "xcode-select --install" if sys.platform == "darwin" else "export CXX=/path/to/g++",
    ),
    ("g++", "python3-dev"),
)
MODEL = Prerequisite(
    f"the model {MODEL_NAME}",
    _has_model,
    f"{shlex.quote(os.path.join(os.path.dirname(sys.executable), 'hf'))} download {MODEL_NAME}",
)
ALL = (BROWSER, COMPILER, MODEL)


def _attempt(*command: str) -> None:
    print(shlex.join(command), flush=True)
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def _apt() -> list[str] | None:
    """`None` where there is none, or it would need a password."""
    if not shutil.which("apt-get"):
        return None
    apt = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if os.geteuid() == 0:
        return apt
    return None if _output("sudo", "-n", "true") is None else ["sudo", "-n", *apt]


def main() -> None:
    missing = [wanted for wanted in (BROWSER, COMPILER) if not wanted.is_present()]
    apt = _apt() if missing else None
    if apt:
        _attempt(*apt, "update")
        for wanted in missing:  # One at a time, so that an unknown package costs only its own.
            _attempt(*apt, "install", "-y", "--no-install-recommends", *wanted.debian_packages)
        browser_path.cache_clear()
    if not BROWSER.is_present():
        _attempt(*_DOWNLOAD_BROWSER, *(["--with-deps"] if apt else []))


if __name__ == "__main__":
    main()
