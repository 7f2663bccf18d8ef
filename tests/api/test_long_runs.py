import math
from itertools import pairwise

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from autograd_magic._api import kept_passes, tracer
from tests.support.capabilities import unexpected
from tests.support.oracles import traced
from tests.support.process import run_script
from tests.support.stopping import press_stop

ENDS = kept_passes.END_ITERATIONS


def train(steps, each=lambda step, w: (w * w).sum()):
    w = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=1e-4)
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        each(step, w).backward()
        optimizer.step()


def numbers(trace):
    return [run.number for run in trace.passes]


@pytest.fixture(scope="module")
def spoiled():
    def loss(step, w):
        return (w * (step != 731)).abs().sqrt().sum()

    return traced(lambda: train(1500, loss))


def test_a_short_loop_is_kept_whole():
    trace = traced(lambda: train(2 * ENDS))
    assert numbers(trace) == list(range(1, 2 * ENDS + 1))
    assert trace.dropped == unexpected(trace.notices) == []


def test_the_pass_with_the_first_nan_is_kept_with_the_one_before(spoiled):
    assert numbers(spoiled) == [*range(1, ENDS + 1), 730, 731, *range(1501 - ENDS, 1501)]
    before, culprit = spoiled.passes[ENDS : ENDS + 2]
    assert math.isfinite(before.nodes[-1].grad_norm) and math.isnan(culprit.nodes[-1].grad_norm)
    assert [finding.kind for finding in spoiled.findings] == ["nonfinite-grad"]
    (notice,) = unexpected(spoiled.notices)
    assert "Of 1,500 passes, 202 are kept" in notice and "731 (nonfinite-grad)" in notice


def test_the_summaries_cover_exactly_the_rest(spoiled):
    covered = [n for stretch in spoiled.dropped for n in range(stretch.first, stretch.last + 1)]
    assert sorted(covered + numbers(spoiled)) == list(range(1, 1501))
    assert len(spoiled.dropped) <= kept_passes.MAX_STRETCHES + 2
    assert all(a.end_ns <= b.start_ns for a, b in pairwise(spoiled.dropped))
    for stretch in spoiled.dropped:
        assert stretch.nodes == stretch.count * len(spoiled.passes[0].nodes)
        if stretch.last < 731:
            assert 0.86 < stretch.least_grad_norm < stretch.greatest_grad_norm < 0.89
        else:
            assert (stretch.nonfinite, stretch.least_grad_norm) == (stretch.count, None)


def test_phases_go_with_their_passes(spoiled):
    kinds = [phase.kind for phase in spoiled.phases]
    assert kinds == ["forward", "backward", "optimizer"] * len(spoiled.passes)


def test_it_comes_back_from_a_file(spoiled, tmp_path):
    spoiled.save(tmp_path / "loop.json")
    loaded = am.load(tmp_path / "loop.json")
    assert (numbers(loaded), loaded.dropped) == (numbers(spoiled), spoiled.dropped)


def test_nested_passes_are_kept_and_dropped_with_their_parents():
    def loss(step, w):
        return checkpoint(torch.sin, w, use_reentrant=True).sum()

    trace = traced(lambda: train(3 * ENDS, loss))
    assert [run.parent for run in trace.passes[1::2]] == trace.passes[::2]
    assert len(trace.passes) == 4 * ENDS
    assert sum(stretch.count for stretch in trace.dropped) == 2 * ENDS


def test_a_pass_that_failed_and_was_caught_is_kept():
    def loop():
        w = torch.ones(3, requires_grad=True)
        for step in range(1, 4 * ENDS):
            y = w.exp()
            try:
                (y.add_(1) if step == 2 * ENDS else y).sum().backward()
            except RuntimeError:
                continue

    failed = [run.number for run in traced(loop).passes if run.status == "failed"]
    assert failed == [2 * ENDS]


def test_large_passes_use_up_the_ends_sooner(monkeypatch):
    monkeypatch.setattr(kept_passes, "END_NODES", 5)
    assert numbers(traced(lambda: train(10))) == [1, 2, 9, 10]


def test_memory_levels_off(tmp_path):
    # Blocks are counted for the whole process, so other tests must not share it.
    source = """
        import gc, sys, torch
        import autograd_magic as am

        w = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([w], lr=1e-4)
        with am.record():
            for step in range(1, 4001):
                if step in (1000, 4000):
                    gc.collect()
                    print(sys.getallocatedblocks())
                optimizer.zero_grad()
                (w * w).sum().backward()
                optimizer.step()
    """
    early, late = map(int, run_script(tmp_path, source).stdout.split())
    assert (late - early) / 3000 < 1  # Less than one object a step.


def deep(x, depth=100):
    for _ in range(depth):
        x = x.sin()
    return x


def test_a_pass_past_the_limit_runs_whole_with_a_notice_and_no_false_finding(monkeypatch, tmp_path):
    monkeypatch.setattr(tracer, "MAX_NODES", 50)
    w, early = torch.ones(3, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=0)
    (expected,) = torch.autograd.grad(deep(w.cos()).sum(), w)
    with am.record() as recording:
        early.sqrt().sum().backward()
        deep(checkpoint(torch.cos, w, use_reentrant=True)).sum().backward()
        optimizer.step()
    trace = recording.trace
    assert torch.equal(w.grad, expected)
    assert [(run.status, len(run.nodes)) for run in trace.passes] == [
        ("completed", count) for count in (3, 0, 2)
    ]
    assert [finding.kind for finding in trace.findings] == ["nonfinite-grad"]
    assert any("103 nodes, past the limit of 50" in notice for notice in trace.notices)
    for suffix in (".json", ".html", ".md", ".svg", ".dot", ".perfetto.json"):
        trace.save(tmp_path / f"large{suffix}")
    assert am.load(tmp_path / "large.json").passes[2].parent.number == 2


def test_a_pass_past_the_limit_is_still_safe_to_stop(monkeypatch):
    monkeypatch.setattr(tracer, "MAX_NODES", 50)
    first, last = torch.ones(3, requires_grad=True), torch.ones(3, requires_grad=True)
    with pytest.raises(KeyboardInterrupt, match="1 parameter restored"), am.record() as recording:
        hidden = deep(first)
        hidden.register_hook(lambda _: press_stop())
        (deep(hidden) * last).sum().backward()
    assert first.grad is last.grad is None
    assert recording.trace.passes[0].status == "interrupted"
