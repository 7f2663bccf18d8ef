"""Prints backward time by op beside torch.profiler's, for the ops that dominate."""

import statistics
from collections import Counter

import torch

import autograd_magic as am

from .cost import Step
from .workloads import WORKLOADS

ROUNDS = 21
LEAST_SHARE = 0.05


def ours(step: Step) -> Counter[str]:
    with am.record() as recording:
        step()
    ms: Counter[str] = Counter()
    for node in recording.trace.passes[0].nodes:
        ms[node.name] += node.duration_ns / 1e6
    return ms


def profilers(step: Step) -> dict[str, float]:
    with torch.profiler.profile() as profile:
        step()
    return {event.key: event.cpu_time_total / 1e3 for event in profile.key_averages()}


def main() -> None:
    torch.set_num_threads(1)
    print("| Workload | Op | Share | Ours | `torch.profiler` | Difference |")
    print("|---|---|--:|--:|--:|--:|")
    for workload in ("resnet", "gpt"):
        _, step = WORKLOADS[workload]()
        rounds = [(ours(step), profilers(step)) for _ in range(ROUNDS + 1)][1:]
        medians = {op: statistics.median(mine[op] for mine, _ in rounds) for op in rounds[0][0]}
        for op, ms in Counter(medians).most_common():
            if (share := ms / sum(medians.values())) >= LEAST_SHARE:
                theirs = statistics.median(other[op] for _, other in rounds)
                print(
                    f"| {workload} | `{op}` | {share:.0%} | {ms:.2f} ms | {theirs:.2f} ms"
                    f" | {ms / theirs - 1:+.1%} |"
                )


if __name__ == "__main__":
    main()
