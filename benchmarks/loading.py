"""Prints what `%load_ext` takes, and what it adds to cells that are not traced."""

import statistics
import tempfile
import time

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from .processes import in_new_process

LOAD = "%%capture\n%load_ext autograd_magic"


def new_shell(folder: str) -> InteractiveShell:
    config = Config({"HistoryManager": {"enabled": False}})
    return InteractiveShell.instance(ipython_dir=folder, config=config)


def _ms_of(shell: InteractiveShell, cell: str) -> float:
    began = time.perf_counter()
    shell.run_cell(cell).raise_error()
    return (time.perf_counter() - began) * 1000


def _measure() -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as folder:
        shell = new_shell(folder)
        before = statistics.median(_ms_of(shell, "x = 1") for _ in range(300))
        loading = _ms_of(shell, LOAD)
        return loading, before, statistics.median(_ms_of(shell, "x = 1") for _ in range(300))


def main() -> None:
    runs = [in_new_process(_measure) for _ in range(5)]
    loading, before, after = map(statistics.median, zip(*runs, strict=True))
    print(f"%load_ext: {loading:.0f} ms. An empty cell: {before:.3f} ms before, {after:.3f} after.")


if __name__ == "__main__":
    main()
