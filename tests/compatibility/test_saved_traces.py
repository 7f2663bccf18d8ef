"""A trace saved by one release opens, whole, in every later one."""

import gzip
import json
from pathlib import Path

import pytest

import autograd_magic as am
from tests.compatibility.readings import reading
from tests.support.outputs import show_everywhere

SAMPLES = sorted(Path(__file__).parent.glob("samples/*/*.json*"))


def as_its_release_read_it(path):
    return json.loads(gzip.decompress(path.with_name("readings.gz").read_bytes()))[path.name]


def only_what_is_in(old, new):
    """Later releases may add attributes."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: only_what_is_in(old[name], new[name]) for name in old if name in new}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(only_what_is_in, old, new))
    return new


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_it_opens_whole_prints_plots_and_exports(path, tmp_path):
    expected, trace = as_its_release_read_it(path), am.load(path)
    assert only_what_is_in(expected, reading(trace)) == expected
    show_everywhere(trace, tmp_path)
    for name in ("out.json", "out.json.gz"):
        assert only_what_is_in(expected, reading(am.load(tmp_path / name))) == expected
    for finding in trace.findings:
        assert finding.message in str(trace)
        assert finding.kind in (tmp_path / "out.md").read_text(encoding="utf-8")
