"""A notebook that nbconvert runs and converts, opened without the network."""

import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter
from nbformat import v4
from playwright.sync_api import expect

from tests.render.browser import READY, button, heading, tab

CELLS = (
    "%load_ext autograd_magic\nimport ipywidgets, torch",
    "%%backward_trace --widget -o trace\ntorch.ones(3, requires_grad=True).sin().sum().backward()",
    "ipywidgets.VBox([ipywidgets.IntSlider(), trace.widget('nodes'), trace.widget()])",
)


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    notebook = v4.new_notebook(cells=list(map(v4.new_code_cell, CELLS)))
    NotebookClient(notebook, kernel_name="python3").execute()
    assert "widgets" in notebook.metadata
    path = tmp_path_factory.mktemp("converted") / "page.html"
    path.write_text(HTMLExporter().from_notebook_node(notebook)[0], encoding="utf-8")
    return path


def test_widgets_show_offline_and_give_way_to_the_real_ones(converted, browser):
    page = browser.new_page(offline=True)
    page.goto(converted.as_uri())
    viewers = page.locator(READY)
    expect(viewers).to_have_count(3)
    expect(viewers.nth(1).get_by_role("tab", selected=True)).to_have_text("Nodes")
    tab(viewers.first, "Replay")
    button(viewers.first, "Step").click()
    expect(heading(viewers.first)).to_have_text("SumBackward0")

    # As ipywidgets' own code does when it arrives.
    page.locator("script[type*=widget-view]").first.evaluate(
        "x => x.before(Object.assign(document.createElement('div'), {className: 'widget-subarea'}))"
    )
    expect(viewers).to_have_count(2)
