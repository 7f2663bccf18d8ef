"""Further cells for each kind. Each faulty one comes with its finding's advice applied."""

from collections import Counter

import pytest
import torch

from autograd_magic._rules import KINDS
from autograd_magic._torch.saved import CAN_READ_SAVED
from tests.rules.cells import CELLS
from tests.rules.running import check, run
from tests.support.capabilities import SHOWS_BACKWARD_CALLS
from tests.support.oracles import bits

FAULTY = [cell for cell in CELLS if cell.kinds]
HEALTHY = [cell for cell in CELLS if not cell.kinds]
SHOWN_BY_SAVED_TENSORS = {
    "target-range_scaled-tanh",
    "input-scale_integer-division",
    "vanishing-grad_state-after-padding",
    "vanishing-grad_cold-attention",
}


def cells(chosen):
    return pytest.mark.parametrize("cell", chosen, ids=lambda cell: cell.name)


def test_every_kind_has_cells():
    counts = Counter(cell.kinds[0] for cell in FAULTY if cell.fix)
    assert min(counts[kind] for kind in set(KINDS) - {"native-crash", "gil-held"}) >= 3


def tensors(outcome):
    found = {}
    for name, value in outcome.variables.items():
        members = value.parameters() if isinstance(value, torch.nn.Module) else [value]
        for number, x in enumerate(members):
            if isinstance(x, torch.Tensor) and not x.is_meta:
                found[name, number] = bits(x), x.is_leaf and bits(x.grad)
    return found


@cells(CELLS)
def test_a_fault_is_one_finding_health_is_none_and_no_bit_changes(cell):
    if cell.name == "non-scalar-backward_reduced-over-one-axis" and not SHOWS_BACKWARD_CALLS:
        pytest.skip("this torch hides torch.autograd.backward from modes")
    if cell.name in SHOWN_BY_SAVED_TENSORS and not CAN_READ_SAVED:
        pytest.skip("torch hides saved tensors")
    outcome = check(cell)
    assert len(outcome.alarms) == (bool(cell.kinds) and not cell.is_note)
    is_repeatable = "thread" not in (cell.before + cell.source).lower()
    if is_repeatable and "slow-indexing" not in cell.kinds:
        assert tensors(outcome) == tensors(run(cell, traced=False))


@cells(FAULTY)
def test_the_advice_cures_it(cell):
    outcome = check(cell.fixed())
    assert outcome.raised is None
    assert not (cell.is_note and cell.kinds[0] in {x.kind for x in outcome.trace.findings})


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("nonfinite-forward_advantage-of-a-single-sample", "correction=0"),
        ("graph-cut_pixel-coordinates-made-integers", "x + (x.round() - x).detach()"),
        ("graph-cut_quantiser-without-straight-through", "straight through"),
    ],
)
def test_the_advice_suits_the_op(name, advice):
    (cell,) = (cell for cell in FAULTY if cell.name == name)
    assert advice in check(cell).alarms[0].fix


@cells(HEALTHY)
def test_light_raises_no_false_alarm_either(cell):
    assert check(cell, light=True, check=False).alarms == []
