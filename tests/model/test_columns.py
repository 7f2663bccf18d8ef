"""A node column is declared once."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import autograd_magic as am
from autograd_magic._model.files import to_json
from tests.support.process import run_script

SAMPLE = Path(__file__).parent / "samples" / "version-1.json"
NEW_COLUMNS = """
    flops = Column[int | None](INTEGER)
    stream = Column[str | None](TEXT)
"""


@pytest.fixture
def with_new_columns(tmp_path):
    """A folder with a copy of the package, which differs only by the two declarations."""
    package = shutil.copytree(Path(am.__file__).parent, tmp_path / "autograd_magic")
    table = package / "_model" / "columns.py"
    source = table.read_text(encoding="utf-8")
    table.write_text(source.replace("\n\n\nIN_EVERY_FILE", f"{NEW_COLUMNS}\n\nIN_EVERY_FILE"))
    return tmp_path


def test_a_new_column_needs_only_its_declaration(with_new_columns):
    pytest.importorskip("pandas")
    saved = with_new_columns / "new.json"
    script = f"""
        import sys
        sys.path.insert(0, {str(with_new_columns)!r})
        import autograd_magic as am
        from autograd_magic._render.legible import legible

        trace = am.load({str(SAMPLE)!r})
        assert {{(node.flops, node.stream) for node in trace.passes[0].nodes}} == {{(None, None)}}
        columns = trace.passes[0].columns
        columns.flops[0], columns.stream[0] = 12, "side\\0"
        trace.save({str(saved)!r})

        trace = am.load({str(saved)!r})
        node, frame = trace.passes[0].nodes[0], trace.to_dataframe()
        assert (node.flops, node.stream) == (frame.flops[0], frame.stream[0]) == (12, "side\\0")
        print(frame.flops.dtype, legible(trace).passes[0].nodes[0].stream)
    """
    assert run_script(with_new_columns, script).stdout.split() == ["Int64", r"side\x00"]
    assert to_json(am.load(saved)) == to_json(am.load(SAMPLE))


def test_a_new_column_has_its_types(with_new_columns):
    pytest.importorskip("mypy")
    program = """
from autograd_magic._model import Pass
def use(run: Pass) -> None:
    one: int | None = run.nodes[0].flops
    every: list[int | None] = run.columns.flops
    wrong: int | None = run.nodes[0].stream
    run.columns.flops = ["wrong"]
"""
    (with_new_columns / "autograd_magic" / "__init__.py").write_text("")  # Spares reading torch.
    command = [sys.executable, "-m", "mypy", "--no-error-summary", "-c", program]
    done = subprocess.run(command, cwd=with_new_columns, capture_output=True, text=True)
    errors = [line.split(":")[1] for line in done.stdout.splitlines() if ": error" in line]
    assert errors == ["6", "7"], done.stdout


def test_a_file_without_one_of_the_first_columns_is_damaged(tmp_path):
    document = json.loads(SAMPLE.read_bytes())
    del document["passes"][0]["nodes"]["saved_values"]
    (tmp_path / "step.json").write_text(json.dumps(document))
    with pytest.raises(am.TraceFileError, match=r"nodes\.saved_values is missing"):
        am.load(tmp_path / "step.json")
