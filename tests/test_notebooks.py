"""What nbval does not check about the lessons."""

import json
import os
import re

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support.kernel import PATIENCE, ROOT

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


@each_notebook
def test_it_is_small_and_names_no_folder(path):
    text = path.read_text(encoding="utf-8")
    assert len(text) < 500_000
    without_packed_data = re.sub(r"[A-Za-z0-9+/=]{200,}", "", text)
    folders = r"(?<![\w.])(?:~|/(?:home|root|tmp|work|usr|opt|var|Users))/\S*|site-packages"
    assert re.findall(folders, without_packed_data) == []


@each_notebook
def test_it_is_saved_with_outputs_that_are_compared_and_need_no_script(path):
    cells = nbformat.read(path, as_version=4).cells
    code = [cell for cell in cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    pages = [o.data.get("text/html", "") for cell in code for o in cell.outputs if "data" in o]
    assert any("<img" in re.sub("(?s)<script.*?</script>", "", page) for page in pages)
    assert [c.source for c in code if "nbval" in (c.source + json.dumps(c.metadata)).lower()] == []


@pytest.mark.parametrize(
    ("number", "admission"),
    [("03", "with the CPU alone"), ("05", "with the CPU alone"), ("07", "could not be built")],
)
def test_with_no_compiler_it_says_so_and_goes_on(tmp_path, number, admission):
    (path,) = [path for path in NOTEBOOKS if path.name.startswith(number)]
    notebook = nbformat.read(path, as_version=4)
    bare = {**os.environ, "CXX": str(tmp_path / "missing"), "XDG_CACHE_HOME": str(tmp_path)}
    NotebookClient(notebook, timeout=PATIENCE).execute(env=bare)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert admission in "".join(output.get("text", "") for output in outputs)
    assert [output.ename for output in outputs if "ename" in output] == []
