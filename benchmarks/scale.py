"""Prints peak memory, and how time and memory grow with a graph's size and a loop's length."""

import time
from functools import partial

import torch

import autograd_magic as am

from .cost import Step, recorded
from .processes import in_new_process, peak_bytes_of, resident_bytes
from .workloads import WORKLOADS, chain

MB = 1_000_000


def _warm_up() -> None:
    recorded(chain(100)[1])


def _peak_of_workload(name: str, is_traced: bool) -> int:
    model, step = WORKLOADS[name]()
    _warm_up()
    step()
    model.zero_grad()
    return peak_bytes_of(partial(recorded, step) if is_traced else step)


def peak_memory() -> None:
    print("| Peak memory of a step | Plain | Recorded | More by |\n|---|--:|--:|--:|")
    for name in ("resnet", "gpt"):
        plain, traced = (in_new_process(_peak_of_workload, name, on) for on in (False, True))
        print(f"| {name} | {plain / MB:.1f} MB | {traced / MB:.1f} MB | {traced / plain - 1:.1%} |")


def _cost_of_chain(nodes: int, is_traced: bool) -> tuple[float, int]:
    step: Step = chain(nodes)[1]
    _warm_up()
    began = time.perf_counter()
    peak = peak_bytes_of(partial(recorded, step) if is_traced else step)
    return time.perf_counter() - began, peak


def large_graphs() -> None:
    print("\n| Nodes | Plain | Recorded | Added time a node | Added peak memory a node |")
    print("|--:|--:|--:|--:|--:|")
    for nodes in (10_000, 100_000, 1_000_000):
        (plain_s, plain_bytes), (traced_s, traced_bytes) = (
            in_new_process(_cost_of_chain, nodes, is_traced) for is_traced in (False, True)
        )
        print(
            f"| {nodes:,} | {plain_s:.2f} s | {traced_s:.2f} s"
            f" | {(traced_s - plain_s) / nodes * 1e6:.0f} µs"
            f" | {(traced_bytes - plain_bytes) / nodes:,.0f} bytes |"
        )


def _long_loop(steps: int, spoiled: int) -> str:
    model = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    optimizer, x = torch.optim.SGD(model.parameters(), lr=1e-3), torch.randn(16, 8)
    _warm_up()
    before, growth = resident_bytes(), []
    with am.record() as recording:
        for step in range(1, steps + 1):
            optimizer.zero_grad()
            (model(x) * (step != spoiled)).abs().sqrt().mean().backward()
            optimizer.step()
            if step in (steps // 10, steps // 2, steps):
                growth.append(f"{(resident_bytes() - before) / MB:.1f} MB at step {step:,}")
    return f"Memory added: {', '.join(growth)}.\n{' '.join(recording.trace.notices)}"


def main() -> None:
    peak_memory()
    large_graphs()
    print(f"\nA loop with a NaN at step 7,312. {in_new_process(_long_loop, 10_000, 7_312)}")


if __name__ == "__main__":
    main()
