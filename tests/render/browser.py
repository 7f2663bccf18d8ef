"""A real Chromium. benchmarks/viewer.py uses it too."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support.needs import need
from tools.prerequisites import BROWSER, browser_path

PATIENCE_MS = 120_000
READY = "[data-autograd-ready]"

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    need(BROWSER)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser_path())


def new_page(browser, **options):
    """A page, and the list that collects its errors."""
    page = browser.new_page(**{"viewport": {"width": 1200, "height": 1000}, **options})
    page.set_default_timeout(PATIENCE_MS)
    errors = []
    page.on("pageerror", lambda error: errors.append(error.stack or error.message))
    page.on(
        "console",
        lambda line: line.type == "error" and errors.append(f"{line.text} {line.location['url']}"),
    )
    return page, errors


def tab(viewer, name):
    viewer.get_by_role("tab", name=name).click()


def button(viewer, name):
    return viewer.get_by_role("button", name=name, exact=True)


def heading(viewer):
    """What the details panel is about."""
    return viewer.locator("aside h3").first
