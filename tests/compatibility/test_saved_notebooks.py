"""The outputs in a notebook saved by one release open in every later one's viewer."""

import shutil
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect

from autograd_magic._render.output import MIME_TYPE, VIEWS, viewer_html
from tests.render.browser import READY, chromium, new_page, tab
from tests.render.jupyter import jupyter_server

NOTEBOOKS = sorted(Path(__file__).parent.glob("samples/*/notebook.ipynb"))
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.parent.name)


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


def check_step(viewer):
    expect(viewer).to_contain_text("The backward of sqrt turned a finite gradient")
    tab(viewer, "Nodes")
    expect(viewer.get_by_role("tabpanel")).to_contain_text("SqrtBackward0")
    tab(viewer, "Source")
    expect(viewer.get_by_role("tabpanel")).to_contain_text("optimizer.step()")


def check_threads(viewer):
    expect(viewer.get_by_role("tabpanel", name="timeline")).to_contain_text("pt_autograd_1")


@each_notebook
def test_todays_viewer_shows_them_also_beside_the_saved_viewer(browser, path, tmp_path):
    cells = nbformat.read(path, as_version=4).cells
    outputs = [output.data for cell in cells for output in cell.outputs]
    today = [viewer_html(data[MIME_TYPE], "") for data in outputs if MIME_TYPE in data]
    html = "".join([*today, *(data["text/html"] for data in outputs)])
    (tmp_path / "page.html").write_text(f'<meta charset="utf-8">{html}', encoding="utf-8")
    page, errors = new_page(browser, offline=True)
    page.goto((tmp_path / "page.html").as_uri())
    expect(page.locator(READY)).to_have_count(4)
    viewers = page.locator(READY).all()
    for viewer, check in zip(viewers, [check_step, check_threads] * 2, strict=True):
        check(viewer)
    for viewer in viewers[:2]:
        for view in VIEWS:
            tab(viewer, view)
            expect(viewer.get_by_role("tabpanel", name=view)).to_be_visible()
            expect(viewer.get_by_role("alert")).to_have_count(0)
    page.close()
    assert errors == []


@each_notebook
def test_jupyterlab_shows_them(browser, path, tmp_path):
    pytest.importorskip("jupyterlab")
    with jupyter_server(tmp_path) as server:
        shutil.copy(path, server.folder)
        page, _ = new_page(browser, viewport={"width": 1400, "height": 4000})
        page.goto(server.url(f"lab/tree/{path.name}"))
        viewers = page.locator(f".autograd-magic-viewer {READY}")
        expect(viewers).to_have_count(2)
        check_step(viewers.first)
        check_threads(viewers.last)
        expect(page.locator(".jp-Cell").last).to_contain_text("Nothing would hold up exit")
        page.close()
