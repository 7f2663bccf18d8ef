"""Skips a test for want of a prerequisite, and sums those skips up. In CI they are failures."""

import os

import pytest

from tools.prerequisites import ALL


def _reason(prerequisite):
    return f"needs {prerequisite.name}"


def need(prerequisite):
    __tracebackhide__ = True
    if prerequisite.is_present():
        return
    if os.environ.get("CI", "").lower() not in ("", "0", "false"):
        advice = f"CI may not skip it. Run: {prerequisite.command}"
        pytest.fail(f"This test {_reason(prerequisite)}, and {advice}", pytrace=False)
    pytest.skip(_reason(prerequisite))


def summary(skipped_reports):
    """From the reports, since with pytest-xdist the tests ran in other processes."""
    for prerequisite in ALL:
        count = sum(_reason(prerequisite) in str(report.longrepr) for report in skipped_reports)
        if count:
            yield f"{count} skipped for want of {prerequisite.name}. To enable them:"
            yield f"    {prerequisite.command}"
