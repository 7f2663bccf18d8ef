"""Further cells for each kind. Each faulty one comes with its finding's advice applied."""

from collections import Counter

import pytest

from autograd_magic.model.kinds import KINDS
from tests.findings.cells import forum, forum_again, loops, missing, numeric, raising, sound
from tests.findings.running import check, run
from tests.support.oracles import bits

GROUPS = raising, missing, numeric, loops, sound, forum, forum_again
CELLS = [cell for group in GROUPS for cell in group.CELLS]
FAULTY = [cell for cell in CELLS if cell.kinds]
HEALTHY = [cell for cell in CELLS if not cell.kinds]


def cells(chosen):
    return pytest.mark.parametrize("cell", chosen, ids=lambda cell: cell.name)


def test_every_kind_has_cells():
    counts = Counter(cell.kinds[0] for cell in FAULTY if cell.fix)
    assert min(counts[kind] for kind in set(KINDS) - {"native-crash", "gil-held"}) >= 3


@cells(FAULTY)
def test_a_fault_is_one_finding_on_its_line(cell):
    assert len(check(cell).alarms) == 1


@cells(FAULTY)
def test_the_advice_cures_it(cell):
    assert check(cell.fixed()).raised is None


@cells(HEALTHY)
@pytest.mark.parametrize("light", [False, True])
def test_healthy_code_is_left_in_peace(cell, light):
    assert check(cell, light=light).alarms == []


@cells([cell for cell in FAULTY + HEALTHY if "thread" not in (cell.before + cell.source).lower()])
def test_looking_for_faults_changes_no_bit(cell):
    import torch

    def tensors(outcome):
        found = {}
        for name, value in outcome.variables.items():
            members = value.parameters() if isinstance(value, torch.nn.Module) else [value]
            for number, x in enumerate(members):
                if isinstance(x, torch.Tensor) and not x.is_meta:
                    found[name, number] = bits(x), x.is_leaf and bits(x.grad)
        return outcome.raised, found

    assert tensors(run(cell)) == tensors(run(cell, traced=False))
