"""A line's text is the one that ran, or unknown."""

import importlib.util
import linecache
import os
import warnings

import pytest
import torch

import autograd_magic as am
from tests.support.capabilities import unexpected
from tests.support.oracles import named, traced

TEXT = "def squash(x):\n    return x.sin()\n\ndef step(x):\n    squash(x).backward()\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "layers.py").write_text(TEXT)
    return tmp_path / "layers.py"


def load(file):
    module = importlib.util.module_from_spec(importlib.util.spec_from_file_location("layers", file))
    exec(compile(file.read_text(), str(file), "exec"), vars(module))
    return module


def run(layers):
    return traced(lambda: layers.step(torch.ones((), requires_grad=True)))


def sine(trace):
    return named(trace.passes[0], "SinBackward0").location


@pytest.mark.parametrize(
    "edited",
    [
        TEXT.replace("sin", "cos"),
        f"# A new first line.\n{TEXT}",
        TEXT.replace("    return", "    # A comment.\n    return"),
        "def squash(x:\n",
        "",
    ],
)
def test_a_file_edited_since_its_import_has_no_text(file, edited):
    layers, before = load(file), file.stat()
    file.write_text(edited)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    trace = run(layers)
    assert (sine(trace).line, sine(trace).text) == (2, None)
    assert str(file) not in trace.sources
    (notice,) = unexpected(trace.notices)
    assert notice.startswith("layers.py is no longer the code that ran")
    assert "cos" not in str(trace)


def test_a_deleted_file_has_no_text(file):
    layers = load(file)
    file.unlink()
    assert sine(run(layers)).text is None


def test_an_edit_elsewhere_in_the_file_costs_nothing(file):
    layers = load(file)
    file.write_text(f"{TEXT}\nMORE = 1\n")
    trace = run(layers)
    assert sine(trace).text == "return x.sin()"
    assert trace.passes[0].location.text == "squash(x).backward()"
    assert unexpected(trace.notices) == []


@pytest.mark.parametrize("read", [run, lambda layers: linecache.getlines(layers.__file__)])
def test_text_that_was_read_before_the_edit_is_still_shown(file, read):
    layers = load(file)
    read(layers)
    file.write_text(TEXT.replace("sin", "cos"))
    trace = run(layers)
    file.unlink()
    assert (sine(trace).text, trace.sources[str(file)]) == ("return x.sin()", TEXT)
    assert unexpected(trace.notices) == []


def test_a_reload_in_a_recording_gives_each_node_its_own_text(file):
    w = torch.ones((), requires_grad=True)
    with am.record() as recording:
        hidden = load(file).squash(w)
        file.write_text(TEXT.replace("sin", "cos"))
        load(file).step(hidden)
    trace = recording.trace
    assert sine(trace).text == "return x.sin()"
    assert named(trace.passes[0], "CosBackward0").location.text == "return x.cos()"
    assert str(file) not in trace.sources


def test_checking_a_file_repeats_none_of_its_warnings(file):
    file.write_text(f"{TEXT}\nODD = 1 is 1, '\\d'\n")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        layers = load(file)
        caught.clear()
        assert sine(run(layers)).text == "return x.sin()"
    assert [warning for warning in caught if "torch" not in warning.filename] == []


@pytest.mark.filterwarnings("ignore")
def test_code_that_the_compiler_rewrote_is_not_taken_for_an_edit(file):
    file.write_text(TEXT.replace("    squash(x)", "    x = x * 2\n    print()\n    squash(x)"))
    layers = load(file)
    layers.step = torch.compile(layers.step, backend="eager")
    trace = run(layers)
    assert trace.passes[0].location.text == "squash(x).backward()"
    assert unexpected(trace.notices) == []
