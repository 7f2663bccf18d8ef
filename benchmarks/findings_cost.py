"""What findings add to a recorded step: `python -m benchmarks.findings_cost [WORKLOAD...]`."""

import sys
from functools import partial

import torch

import autograd_magic as am
from autograd_magic._rules import KINDS

from .cost import Step, recorded
from .timing import machine, ratios
from .workloads import WORKLOADS

ROUNDS = 21


def without_findings(step: Step, *, light: bool = False) -> object:
    with am.record(light=light, mute=KINDS) as recording:
        step()
    return recording.trace.findings


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    print(f"Recorded step / plain step; {machine()}; one thread, interleaved, medians of {ROUNDS}")
    for name in names:
        _, step = WORKLOADS[name]()
        variants = {
            "default": partial(recorded, step),
            "without findings": partial(without_findings, step),
            "light": partial(recorded, step, light=True),
            "light without findings": partial(without_findings, step, light=True),
        }
        _, costs = ratios(step, variants, ROUNDS)
        print(f"{name:8}" + ", ".join(f"{label} {cost:.2f}" for label, cost in costs.items()))


if __name__ == "__main__":
    main(sys.argv[1:] or list(WORKLOADS))
