"""Prints the viewer's figures: `python -m benchmarks.viewer`. Needs Chromium."""

import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import autograd_magic as am
from autograd_magic._render.output import notebook_output
from benchmarks.workloads import WORKLOADS, Workload, chain
from tests.render.browser import READY, chromium

REPEATS = 5

# Both wait for the frame after the one that draws, so painting is counted.
_NOTE_FIRST_VIEW = """
window.painted = () => new Promise(done => requestAnimationFrame(() => setTimeout(done)));
window.firstView = new Promise(done => new MutationObserver(
    () => painted().then(() => done(performance.now()))
).observe(document, {subtree: true, attributeFilter: ["data-autograd-ready"]}));
"""
_OPEN_THE_LARGEST = """async host => {
    const nodes = box => parseInt(box.querySelector(".detail").textContent.replaceAll(",", ""));
    const groups = [...host.shadowRoot.querySelectorAll(".box.group")];
    const [box] = groups.sort((a, b) => nodes(b) - nodes(a));
    const start = performance.now();
    box.dispatchEvent(new MouseEvent("click", {bubbles: true}));
    await painted();
    return performance.now() - start;
}"""


def traced(build: Callable[[], Workload]) -> am.Trace:
    model, step = build()  # noqa: RUF059 - the trace names modules by this variable
    with am.record() as recording:
        step()
    return recording.trace


def output_figures(trace: am.Trace) -> tuple[float, int]:
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        output = notebook_output(trace, None)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times), len(json.dumps(output))


def page_figures(browser: Any, path: Path) -> tuple[float, float]:
    first_views, openings = [], []
    for _ in range(REPEATS):
        page = browser.new_page(offline=True)
        page.add_init_script(_NOTE_FIRST_VIEW)
        page.goto(path.as_uri())
        first_views.append(page.evaluate("firstView"))
        openings.append(page.locator(READY).evaluate(_OPEN_THE_LARGEST))
        page.close()
    return statistics.median(first_views), statistics.median(openings)


def main() -> None:
    torch.set_num_threads(1)
    print("| Workload | Nodes | Build output | Output | Page | First view | Open a module |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        path = Path(folder, "trace.html")
        for name, build in {**WORKLOADS, "long chain": lambda: chain(100_000)}.items():
            trace = traced(build)
            trace.save(path)
            build_ms, output_bytes = output_figures(trace)
            first_ms, open_ms = page_figures(browser, path)
            print(
                f"| {name} | {len(trace.passes[0].nodes):,} | {build_ms:,.0f} ms"
                f" | {output_bytes / 1000:,.0f} kB | {path.stat().st_size / 1000:,.0f} kB"
                f" | {first_ms:,.0f} ms | {open_ms:,.0f} ms |"
            )


if __name__ == "__main__":
    main()
