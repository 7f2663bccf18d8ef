"""Runs the findings' cells on the CPU and on a device, and tells where the verdicts differ."""

import re
from functools import cache

import torch

from tests.rules.cells import CELLS
from tests.rules.reports import folders, reports_in
from tests.rules.running import Cell, given_cases, run

_BOUND_TO_THE_CPU = {
    "device-mismatch_born-in-backward": "it names its devices",
    "device-mismatch_class-weights-on-cpu": "it names its devices",
    "underflow_gradients-without-scaling": "its autocast is the CPU's",
    "scaler-misuse_a-new-scaler-for-each-step": "its autocast is the CPU's",
    "shared-grad-race_hogwild": "its threads make their data on the CPU",
    "shared-grad-race_shared-trunk": "its threads make their data on the CPU",
    "given/leaky_blocks": "it reads memory that was never written",
}
_NEEDS_THE_CPU = re.compile("numpy|on the same device|'(sim|SparseCPU)' backend|python storage")


@cache
def all_cells(reports=("given",)):
    """With the cells in these folders of `tests/reports`, or in all of them."""
    recast = [
        Cell(f"{folder.name}/{x.name}", x.path.read_text(encoding="utf-8"))
        for folder in folders()
        if reports is None or folder.name in reports
        for x in reports_in(folder)
    ]
    return {cell.name: cell for cell in (*given_cases(), *CELLS, *recast)}


def _verdicts(outcome):
    found = [(x.kind, x.severity, x.location and x.location.line) for x in outcome.trace.findings]
    return {"raised": outcome.raised, "findings": found, "faults": outcome.faults}


def compared(name, device):
    """The verdicts on the CPU and on the device, or `None` if the cell cannot run there."""
    if name in _BOUND_TO_THE_CPU:
        return None
    cell = all_cells(None)[name]
    on_cpu = run(cell)
    with torch.device(device):
        on_device = run(cell)
        if on_cpu.raised != on_device.raised == run(cell, traced=False).raised:
            return None  # It is torch that does something else there.
    error = on_device.trace.error
    if error != on_cpu.trace.error and _NEEDS_THE_CPU.search(error or ""):
        return None
    return _verdicts(on_cpu), _verdicts(on_device)
