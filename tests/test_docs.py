"""The manual's examples run, and its links lead somewhere."""

import re

import pytest

from tests.support.kernel import ROOT
from tests.support.process import run_script

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
WHOLE_PROGRAMS = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
    if code.startswith("import torch")
]


@pytest.mark.parametrize("code", WHOLE_PROGRAMS)
def test_an_example_runs(tmp_path, code):
    assert run_script(tmp_path, code).stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
