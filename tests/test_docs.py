"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.support.kernel import ROOT, Kernel

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """Each with what it prints, if the page shows that."""
    return re.findall(r"(?s)```python\n(.*?)```(?:\n\n```text\n(.*?)```)?", text_of(page))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", text_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.stem)
def test_a_pages_examples_run_in_order(tmp_path, page):
    with Kernel(cwd=tmp_path) as kernel:
        for code, printed in examples(page):
            result = kernel.check(code)
            assert result.stdout == printed or not printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), (file, anchor)
