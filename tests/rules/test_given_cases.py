"""The cells of `tests/cases`, in this process and in a real kernel."""

import pytest

from tests.rules.running import check, given_cases, run

CASES = given_cases()
NEED_VALUES = ("nonfinite", "vanishing", "exploding")


@pytest.mark.parametrize("cell", CASES, ids=lambda cell: cell.name)
def test_each_fault_is_one_finding_and_health_is_none(cell):
    assert len(check(cell).alarms) == bool(cell.kinds)


@pytest.mark.parametrize("cell", CASES, ids=lambda cell: cell.name)
def test_light_gives_the_findings_that_need_no_values(cell):
    if cell.name.startswith(NEED_VALUES):
        assert run(cell, light=True).trace.findings == []
    else:
        check(cell, light=True)


@pytest.mark.parametrize("cell", CASES, ids=lambda cell: cell.name)
def test_under_the_magic_the_line_is_the_editors(kernel, cell):
    result = kernel.run(f"%%backward_trace -o trace --quiet\n{cell.source}")
    assert result.error == cell.raises
    alarms = kernel.eval(
        "[(f.kind, f.location.line) for f in trace.findings if f.severity != 'note']"
    )
    assert len(alarms) == bool(cell.kinds)
    assert all(kind in cell.kinds and line - 1 in cell.lines for kind, line in alarms)


def test_the_finding_is_shown_in_plain_text_beside_the_exception(kernel):
    (cell,) = [cell for cell in CASES if cell.name == "inplace-modified_residual-add"]
    result = kernel.run(f"%%backward_trace\n{cell.source}")
    assert "modified by an inplace operation" in result.traceback
    assert "inplace-modified" in result.text
    assert "h += signal" in result.text
