"""Runs the teaching notebooks, and saves them with their outputs and nothing of this machine."""

import argparse
import os
import re
import sysconfig
import tempfile
import time
from pathlib import Path
from typing import Any

import nbformat
from nbclient import NotebookClient

from autograd_magic.nbval_plugin import PROGRESS_MARK

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"

_WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
_VIEWER_CODE = re.compile(r'(?<= data-autograd-viewer=")[^"]+')


def executed(path: Path) -> Any:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook,
        record_timing=False,
        store_widget_state=False,
        resources={"metadata": {"path": path.parent}},
    ).execute()
    return notebook


def _without_folders(text: str) -> str:
    """For tracebacks and stacks, which nbval does not compare."""
    homes = [sysconfig.get_path("purelib"), sysconfig.get_path("stdlib"), str(NOTEBOOKS.parent)]
    for home in homes:
        for spelling in (home, home.replace(str(Path.home()), "~")):
            text = text.replace(spelling + os.sep, "")
    return re.sub(re.escape(os.path.join(tempfile.gettempdir(), "ipykernel_")) + r"\d+.", "", text)


def _tidy(notebook: Any) -> None:
    has_viewer = False
    for cell in notebook.cells:
        for output in list(cell.get("outputs", [])):
            if "traceback" in output:
                output.traceback = list(map(_without_folders, output.traceback))
            if "data" not in output:
                continue
            data = output.data
            data.pop(_WIDGET_VIEW, None)  # Without its kernel, it would show as an error.
            if not data or PROGRESS_MARK in output.metadata:
                cell.outputs.remove(output)
            if html := data.get("text/html"):
                # The viewer's code is most of an output, and one copy serves a whole page.
                data["text/html"] = _VIEWER_CODE.sub("", html) if has_viewer else html
                has_viewer = has_viewer or bool(_VIEWER_CODE.search(html))
            for kind in {"text/html", "text/plain"} & set(data):
                data[kind] = _without_folders(data[kind])
    notebook.metadata.language_info = {"name": "python"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="all of them, if none is given")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["IPYTHONDIR"] = folder  # Or the developer's crash records would be mentioned.
        for path in parser.parse_args().paths or sorted(NOTEBOOKS.glob("*.ipynb")):
            began = time.monotonic()
            notebook = executed(path)
            _tidy(notebook)
            nbformat.write(notebook, path)
            print(f"{path.name}: {time.monotonic() - began:.0f} s, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
