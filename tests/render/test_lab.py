"""The installed extension, in a real JupyterLab and a real Notebook."""

import itertools
import re

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from autograd_magic._render.output import notebook_output
from tests.render import examples
from tests.render.browser import READY, button, heading, new_page, tab
from tests.render.jupyter import jupyter_server

SETUP = """\
%load_ext autograd_magic
import time, torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(8, 16), nn.Linear(16, 8)

    def forward(self, x):
        return x + self.down(self.up(x).tanh())

model = nn.Sequential(*[Block() for _ in range(12)])"""
STEP = "%%backward_trace -o trace\nloss = model(torch.ones(2, 8)).mean()\nloss.backward()"
ENDLESS = """\
%%backward_trace
y = x = torch.ones(2, requires_grad=True)
for _ in range(10_000):
    y = y * 1
    y.register_hook(lambda gradient: time.sleep(0.1))
y.sum().backward()"""
WIDGET = """\
import ipywidgets
explorer = trace.widget()
slider, label = ipywidgets.IntSlider(max=explorer.last_step), ipywidgets.Label("nothing")
ipywidgets.link((slider, "value"), (explorer, "step"))
explorer.observe(lambda _: setattr(label, "value", f"chose {explorer.node.name}"), "selected")
ipywidgets.VBox([slider, label, explorer])"""

SESSION = "jupyterapp.shell.currentWidget.sessionContext"

_workspaces = itertools.count()


@pytest.fixture(scope="module")
def server(tmp_path_factory, browser):
    pytest.importorskip("jupyterlab")
    with jupyter_server(tmp_path_factory.mktemp("jupyter")) as running:
        yield running


class Lab:
    def __init__(self, page, server):
        self.page, self.server = page, server

    def open(self, name):
        self.page.goto(self.server.url(f"lab/workspaces/w{next(_workspaces)}/tree/{name}"))
        self.page.wait_for_function("window.jupyterapp?.shell.currentWidget?.context?.isReady")
        self.page.evaluate("jupyterapp.restored.then(() => {})")

    def start(self, name, *sources):
        self.server.write_notebook(name, *sources)
        self.open(name)
        self.page.wait_for_function(f"{SESSION}.session?.kernel?.status === 'idle'")

    def command(self, name, wait=True, **arguments):
        call = f"jupyterapp.commands.execute({name!r}, arguments_)"
        script = f"async arguments_ => {{ {'await' if wait else ''} {call} }}"
        self.page.evaluate(script, arguments)

    def cell(self, index):
        return self.page.locator(f".jp-Cell[data-windowed-list-index='{index}']")

    def run(self, index, command="notebook:run-cell", wait=True):
        self.page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {index}")
        self.command(command, wait)
        return self.cell(index)


@pytest.fixture
def lab(browser, server):
    page, errors = new_page(browser, viewport={"width": 1400, "height": 1500})
    yield Lab(page, server)
    page.close()
    # Notebook logs errors of its own as it starts, and ipywidgets does when a kernel shuts down.
    assert [error for error in errors if re.search("autograd[-_]|blob:", error)] == []


def test_a_session_from_running_a_cell_to_reopening_with_no_kernel(lab, server):
    page = lab.page
    lab.start("session.ipynb", SETUP, STEP)
    lab.run(0)
    viewer = lab.run(1).locator(READY)
    expect(lab.cell(1).locator(f".autograd-magic-viewer {READY}")).to_be_visible()

    button(viewer, "model.0").click()
    expect(button(viewer, "model.0")).to_have_attribute("aria-expanded", "true")

    # In command mode these keys would delete the cell, or turn it into Markdown.
    viewer.get_by_label("Search the graph").press_sequentially("model.5.down")
    page.keyboard.press("Enter")
    expect(heading(viewer)).to_have_text("AddmmBackward0")
    viewer.get_by_role("application").press("ArrowDown")
    expect(heading(viewer)).to_have_text("TanhBackward0")
    tab(viewer, "Nodes")
    expect(viewer.locator("tr[aria-selected=true]")).to_contain_text("TanhBackward0")

    button(viewer, "In[1], line 11").click()
    expect(lab.cell(0).locator(".cm-content")).to_be_focused()
    page.wait_for_function("getSelection().toString().includes('return x + self.down')")

    tab(viewer, "Replay")
    button(viewer, "Step").click()
    expect(heading(viewer)).to_have_text("MeanBackward0")
    button(viewer, "line 2").click()
    page.wait_for_function("getSelection().toString().startsWith('loss = model(')")

    lab.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(viewer.locator(".viewer")).to_have_attribute("data-theme", "dark")

    lab.command("docmanager:save")
    lab.command("kernelmenu:shutdown")
    lab.command("application:close")
    lab.command(
        "docmanager:open",
        path="session.ipynb",
        kernelPreference={"shouldStart": False, "canStart": False},
    )
    assert page.evaluate(f"{SESSION}.session") is None
    button(page.locator(READY), "model.0").click()
    expect(heading(page)).to_have_text("model.0")

    html, _ = HTMLExporter().from_filename(server.folder / "session.ipynb")
    (server.folder / "session.html").write_text(html, encoding="utf-8")
    converted = page.context.browser.new_page(offline=True)
    converted.goto((server.folder / "session.html").as_uri())
    button(converted, "model.0").click()
    expect(heading(converted)).to_have_text("model.0")


def test_the_commands_the_stop_button_and_the_widget(lab):
    lab.start(
        "live.ipynb", SETUP.partition("\n")[2], STEP.partition("\n")[2], ENDLESS, STEP, WIDGET
    )
    lab.run(0)
    traced = lab.run(1, "autograd-magic:trace-cell")
    expect(traced.locator(READY)).to_contain_text("1 backward pass")
    expect(traced.locator(".cm-line").first).to_have_text("%%backward_trace")

    for stop in (
        lambda cell: button(cell, "Stop").click(),
        lambda _: lab.command("autograd-magic:stop-backward"),
    ):
        cell = lab.run(2, wait=False)
        expect(cell.locator(".widget-html").first).to_contain_text("of 10,002 nodes")
        expect(cell.locator(".autograd-magic-stop-hint")).to_be_hidden()
        stop(cell)
        expect(cell.locator(READY)).to_contain_text("Interrupted")
        expect(cell).to_contain_text("KeyboardInterrupt")
        lab.command("notebook:clear-all-cell-outputs")

    lab.run(3)
    lab.command("notebook:clear-all-cell-outputs")
    cell = lab.run(4)
    button(cell, "MeanBackward0").click()
    expect(cell.locator(".widget-label").last).to_have_text("chose MeanBackward0")
    tab(cell, "Replay")
    button(cell, "Step").click()
    expect(cell.locator(".widget-readout")).to_have_text("1")
    cell.locator(".noUi-handle").press("ArrowRight")
    expect(heading(cell)).to_have_text("AddBackward0")
    lab.page.evaluate(
        f"code => void {SESSION}.session.kernel.requestExecute({{code}})",
        "explorer.view, explorer.selected = 'nodes', 3",
    )
    expect(cell.locator("tr[aria-selected=true]")).to_be_visible()
    expect(cell.locator("aside")).to_contain_text("Index3")


def write_untrusted_notebook(path):
    output = nbformat.v4.new_output("display_data", notebook_output(examples.awkward_names(), None))
    cell = nbformat.v4.new_code_cell("", outputs=[output], execution_count=1)
    kernel = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata={"kernelspec": kernel}), path)


@pytest.mark.parametrize("application", ["lab/tree", "notebooks"])
def test_an_untrusted_notebook_is_interactive(lab, server, application):
    write_untrusted_notebook(server.folder / "untrusted.ipynb")
    lab.page.goto(server.url(f"{application}/untrusted.ipynb"))
    tab(lab.page.locator(READY), "Nodes")
    expect(lab.page.locator(READY)).to_contain_text(examples.AWKWARD)
    assert lab.page.evaluate("window.ran") is None


def test_saved_traces_open_and_other_files_say_why_not(lab, server):
    for name in ("step.json.gz", "step.trace.json", "step.json"):
        examples.failed().save(server.folder / name)
    (server.folder / "other.json").write_text("{}")
    lab.open("step.json.gz")
    shown = lab.page.locator(".autograd-magic-file:visible")
    expect(heading(shown)).to_have_text("SigmoidBackward0")
    lab.command("docmanager:open", path="step.trace.json")
    lab.command("docmanager:open", path="step.json", factory="Autograd Trace")
    expect(lab.page.locator(READY)).to_have_count(3)
    lab.command("docmanager:open", path="other.json", factory="Autograd Trace")
    expect(shown).to_contain_text("Cannot load this file: not an autograd_magic trace")
