"""What the tests and the notebooks share: skips for what the machine lacks."""

import re

import pytest

from tests.support import needs
from tools.prerequisites import COMPILER

_COMPILES = re.compile(rb'simulate_devices\(|"CXX')


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    # Such a lesson runs without a compiler too, but not with the outputs that it was saved with.
    if item.path.suffix == ".ipynb" and _COMPILES.search(item.path.read_bytes()):
        needs.need(COMPILER)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_terminal_summary(terminalreporter):
    yield  # Ours comes below the list of skips and failures.
    if lines := list(needs.summary(terminalreporter.stats.get("skipped", []))):
        terminalreporter.section("not tested on this machine", yellow=True)
        terminalreporter.line("\n".join(lines))
