"""Any string that Python allows as a name is recorded exactly, and shown as text."""

import json

import pytest
from playwright.sync_api import expect

import autograd_magic as am
from autograd_magic._render.output import VIEWS
from tests.render.browser import READY, chromium, new_page, tab
from tests.support.kernel import PRELUDE, Kernel
from tests.support.names import MARKUP, ODD_NAMES
from tests.support.outputs import CONTROL_CHARACTER, as_a_kernel_sends, show_everywhere

pytestmark = pytest.mark.filterwarnings(
    "error",
    "ignore::DeprecationWarning",  # Colab's libraries have some among themselves.
    "error:::autograd_magic",
    "ignore:Glyph .* missing from",
)

DEFINITIONS = f"""
import threading
NAMES = {ODD_NAMES!a}

def function(name, backward):
    try:
        type(name, (), {{}})
    except ValueError:  # Python refuses NULs and surrogates in a class's name.
        name = "Plain"
    methods = dict(forward=staticmethod(lambda _, x: x.clone()), backward=staticmethod(backward))
    return type(name, (torch.autograd.Function,), methods).apply

class Net(nn.Module):
    def __init__(self, name):
        super().__init__()
        self._modules[name] = nn.Linear(2, 2)
        self._parameters[name + "!"] = nn.Parameter(torch.zeros(2))

    def forward(self, x):
        (layer,), (weight,) = self._modules.values(), self._parameters.values()
        return layer(x) * weight.sqrt()

def step(name):
    globals()[name + "?"] = variable = torch.ones(2, requires_grad=True)
    file = name.replace("\\0", "").replace("\\ud800", "") + ".py"
    forward = eval(compile("lambda net, f, x: f(net(x)).sum()", file, "eval"))
    net = Net(name)
    forward(net, function(name, lambda _, gradient: gradient), variable).backward()

def fail(name):
    def backward(_, gradient):
        raise ValueError(name)
    try:
        function(name, backward)(torch.ones(1, requires_grad=True)).backward()
    except ValueError:
        pass

def on_threads(work):
    for name in NAMES:
        thread = threading.Thread(target=work, args=[name])
        thread.name = name
        thread.start()
        thread.join()
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("names")


@pytest.fixture(scope="module")
def kernel(folder):
    with Kernel(cwd=folder) as running:
        running.check(PRELUDE + DEFINITIONS)
        yield running


def check_shown(result):
    assert result.displays and result.stderr == ""
    for data in result.displays:
        as_a_kernel_sends(data)
        assert not CONTROL_CHARACTER.search(data["text/plain"] + data.get("text/html", ""))
        assert "<img src=x" not in data.get("text/html", "")
        assert len(json.dumps(data)) < 2_000_000


@pytest.fixture(scope="module")
def trace(kernel, folder):
    cell = "%%backward_trace --save odd.json.gz\non_threads(step)\non_threads(fail)"
    check_shown(kernel.check(cell))
    return am.load(folder / "odd.json.gz")


def test_the_file_keeps_each_name_exactly(trace):
    steps, failures = trace.passes[: len(ODD_NAMES)], trace.passes[len(ODD_NAMES) :]
    for name, step, failure in zip(ODD_NAMES, steps, failures, strict=True):
        assert step.thread.name == name
        assert any((node.parameter or "").endswith(f".{name}.weight") for node in step.nodes)
        assert failure.status == "failed" and name.strip()[:50] in failure.error
    assert [notice for notice in trace.notices if "Error" in notice] == []


def test_every_output_takes_them(trace, tmp_path):
    show_everywhere(trace, tmp_path)
    for index in (at for at, name in enumerate(ODD_NAMES) if "$" in name or "\ud800" in name):
        trace.plot.graph(pass_index=index).draw_without_rendering()
        trace.plot.gradients(pass_index=index).draw_without_rendering()
    for suffix in ("md", "dot", "svg", "html"):
        assert not CONTROL_CHARACTER.search((tmp_path / f"out.{suffix}").read_bytes().decode())
    dot = (tmp_path / "out.dot").read_text(encoding="utf-8")
    assert r"lone\\udcff\\ud800" in dot and r"nul\\x00here" in dot and len(dot) < 100_000
    assert {"nul\0here", MARKUP, r"\udc80", "x" * 100_000} <= set(trace.to_dataframe()["thread"])


def test_the_viewer_shows_them_as_text(trace, tmp_path):
    trace.save(tmp_path / "odd.html")
    with chromium() as browser:
        page, errors = new_page(browser, offline=True)
        page.on("dialog", lambda dialog: errors.append("a name ran as a script"))
        page.goto((tmp_path / "odd.html").as_uri())
        viewer = page.locator(READY)
        for view in VIEWS:
            tab(viewer, view)
            expect(viewer.get_by_role("tabpanel", name=view)).to_be_visible()
        tab(viewer, "timeline")
        expect(viewer).to_contain_text(r"nul\x00here")
        expect(viewer).to_contain_text(MARKUP)
        expect(page.locator("img[src=x]")).to_have_count(0)
    assert errors == []


def test_the_widget_and_the_table_of_threads_take_them(kernel):
    check_shown(kernel.check("%%backward_trace --widget\non_threads(step)"))
    result = kernel.check("%autograd_threads")
    check_shown(result)
    assert r"lone\udcff\ud800" in result.text


@pytest.mark.parametrize(
    ("options", "hook", "error"),
    [
        ("", "register_hook(lambda _: signal.raise_signal(signal.SIGINT))", "KeyboardInterrupt"),
        ("--break-at nan", "grad", None),
        ("--break-at net.loner", "grad", None),
        (
            "--isolate",
            "register_post_accumulate_grad_hook(lambda _: os.abort())",
            "ChildProcessError",
        ),
    ],
    ids=["stop", "pause", "near-match", "crash"],
)
def test_messages_that_name_a_node_take_them(kernel, options, hook, error):
    cell = f"""%%backward_trace --quiet {options}
import os, signal
net = Net("lone\\ud800\\x1b")
y = net(torch.ones(2))
next(net.parameters()).{hook}
y.sum().backward()"""
    result = kernel.run(cell, on_input=lambda _: "c")
    assert result.error == error
    assert r"lone\ud800\x1b" in result.traceback + result.stdout + result.stderr
