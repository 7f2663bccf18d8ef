"""A library's own lines: beside the user's, or in their place with `include`."""

import importlib
import sys
import textwrap

import pytest
import torch

import autograd_magic as am
from tests.support.capabilities import unexpected
from tests.support.oracles import named, traced

MODELS = """
    import torch

    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(2, 2)

        def forward(self, x, then=lambda y: y):
            y = self.layer(x)
            y = (y - y.detach()).sqrt()
            return then(y)
"""
LOOP = """
    def fit(model, x, **options):
        model(x, **options).sum().backward()
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Installed, as far as anyone can tell."""
    folder = tmp_path / "site-packages" / "heads"
    folder.mkdir(parents=True)
    for name, source in ("__init__", ""), ("models", MODELS), ("loop", LOOP):
        (folder / f"{name}.py").write_text(textwrap.dedent(source))
    monkeypatch.syspath_prepend(folder.parent)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "heads"]:
        del sys.modules[name]


def fit(**options):
    models, loop = (importlib.import_module(f"heads.{name}") for name in ("models", "loop"))
    loop.fit(models.Head(), torch.ones(2), **options)


def lines(trace, name):
    node = named(trace.passes[0], name)
    return tuple(at and at.text for at in (node.location, node.library_location))


FIT = "loop.fit(models.Head(), torch.ones(2), **options)"
ROOT = "y = (y - y.detach()).sqrt()"


def test_a_node_and_its_finding_have_both_lines(library, tmp_path):
    traced(fit).save(tmp_path / "trace.json")
    trace = am.load(tmp_path / "trace.json")
    assert lines(trace, "SqrtBackward0") == (FIT, ROOT)
    assert lines(trace, "AddmmBackward0") == (FIT, "y = self.layer(x)")
    finding = trace.findings[0]
    assert (finding.location.text, finding.related["in library"].text) == (FIT, ROOT)
    assert (finding.pass_number, trace.passes[0].nodes[finding.node].name) == (1, "SqrtBackward0")
    assert f"in library models.py, line 11: {ROOT}" in str(finding)
    assert __file__ in trace.sources and finding.related["in library"].file not in trace.sources


def test_the_users_own_ops_and_torchs_layers_have_no_library_line(library):
    def then(y):
        return torch.nn.Tanh()(y)

    assert lines(traced(lambda: fit(then=then)), "TanhBackward0") == (
        "return torch.nn.Tanh()(y)",
        None,
    )


@pytest.mark.parametrize("include", [["heads"], "heads", ("heads.models", "json")])
def test_an_included_package_is_the_users_own_for_that_recording_alone(library, include):
    with am.record() as outer:
        trace = traced(fit, include=include)
        fit()
    assert lines(trace, "SqrtBackward0") == (ROOT, None)
    assert trace.findings[0].location.text == ROOT
    assert "in library" not in trace.findings[0].related
    assert named(outer.trace.passes[1], "SqrtBackward0").location.text == FIT


def test_a_part_of_a_package_is_found_without_importing_it(library):
    am.record(include=["heads.loop"])
    assert "heads" not in sys.modules
    trace = traced(fit, include=["heads.loop"])
    assert lines(trace, "SqrtBackward0") == ("model(x, **options).sum().backward()", ROOT)


@pytest.mark.parametrize("name", ["no_such_package", "heads.tails", "heads.loop.fit", "a-b", ""])
def test_a_package_that_is_not_there_is_refused_by_name(library, name):
    with pytest.raises(ValueError, match=f"No package '{name}' is installed"):
        am.record(include=[name])


def test_torchs_own_layers_can_be_included():
    layer = torch.nn.TransformerEncoderLayer(4, 2, 8)
    trace = traced(lambda: layer(torch.ones(3, 2, 4)).exp().sum().backward(), include=["torch.nn"])
    assert any(file.endswith("transformer.py") for file in trace.sources)
    assert unexpected(trace.notices) == []
