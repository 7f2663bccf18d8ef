"""Prints the guard's cost, and how long a stop takes to land. `--soak N` runs the long soak."""

import argparse
import itertools
import math
import os
import signal
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial

import torch

import autograd_magic as am
from tests.support.kernel import PRELUDE, Kernel
from tests.support.soak import soak
from tests.support.stopping import nest
from tests.support.trainings import TRAININGS

from .loading import LOAD, new_shell
from .timing import machine, ratios
from .workloads import WORKLOADS


def guard_cost(rounds: int) -> None:
    """Whole cells in a real shell, so that the guard's set-up for each cell counts."""
    with tempfile.TemporaryDirectory() as folder:
        shell = new_shell(folder)
        shell.run_cell(LOAD)
        shell.run_cell("%%capture\n%autograd_guard on")
        guarded_cells = shell.magics_manager.registry["AutogradMagics"]._guarded_cells

        def run(is_guarded: bool) -> None:
            guarded_cells.is_on = is_guarded
            shell.run_cell("_ = step()").raise_error()

        for name, build in WORKLOADS.items():
            shell.user_ns["model"], shell.user_ns["step"] = build()
            plain, costs = ratios(partial(run, False), {"guard": partial(run, True)}, rounds)
            print(f"guarded / plain, {name:8}{costs['guard']:6.2f}  ({plain * 1000:.0f} ms plain)")


def one_stop(loss_of: Callable[..., torch.Tensor], device: str) -> float:
    """Milliseconds from the signal to the `KeyboardInterrupt`, in a pass of 1 ms nodes."""
    sent: list[float] = []

    def press() -> None:
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    def chain(x: torch.Tensor) -> torch.Tensor:
        for _ in range(500):
            x = x.sin()
        if x.requires_grad:
            x.register_hook(lambda _: threading.Timer(0.03, press).start())
        return x

    w = torch.ones(200_000, device=device, requires_grad=True)
    with am.record():
        try:
            loss_of(w, chain).sum().backward()
            time.sleep(5)
        except KeyboardInterrupt as stop:
            assert "Stopped at node" in str(stop)
            return (time.perf_counter() - sent[0]) * 1000
    raise AssertionError("the interrupt was lost")


def latency(rounds: int) -> None:
    cases = {
        "calling thread": (lambda w, chain: chain(w), "cpu"),
        "device thread": (lambda w, chain: chain(w), "sim:0"),
        "pool thread": (lambda w, chain: nest(w, 62, chain), "cpu"),
    }
    for name, (loss_of, device) in cases.items():
        times = [one_stop(loss_of, device) for _ in range(rounds)]
        print(
            f"stop on {name:16} median {statistics.median(times):5.1f} ms, worst {max(times):5.1f}"
        )


def long_soak(interrupts: int) -> None:
    with Kernel() as kernel:
        kernel.check(f"{PRELUDE}am.simulate_devices()")
        cases = list(itertools.product(TRAININGS, (["cpu"], ["cpu", "sim:0", "sim:1"])))
        for training, devices in cases:
            landings = soak(kernel, training, devices, math.ceil(interrupts / len(cases)))
            print(f"{training} on {devices}, none lost or torn: {dict(landings)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--soak", type=int, metavar="N")
    options = parser.parse_args()
    print(machine())
    if options.soak:
        long_soak(options.soak)
        return
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    am.simulate_devices()
    latency(options.rounds)
    guard_cost(options.rounds)


if __name__ == "__main__":
    main()
