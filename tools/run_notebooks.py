"""Runs the teaching notebooks, and saves them with their outputs and nothing of this machine."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def run(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    client = NotebookClient(
        notebook,
        record_timing=False,
        store_widget_state=False,
        resources={"metadata": {"path": path.parent}},
    )
    client.execute()
    notebook.metadata.language_info = {"name": "python"}
    nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="all of them, if none is given")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["IPYTHONDIR"] = folder  # Or the developer's crash records would be mentioned.
        for path in parser.parse_args().paths or sorted(NOTEBOOKS.glob("*.ipynb")):
            began = time.monotonic()
            run(path)
            print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
