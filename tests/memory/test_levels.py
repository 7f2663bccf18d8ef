import gc
import weakref

import pytest
import torch
from torch import nn

import autograd_magic as am
from autograd_magic._torch import allocations
from benchmarks.memory import allocators_rise
from benchmarks.workloads import WORKLOADS, gpt
from tests.support.capabilities import needs_saved_tensors

from .measuring import followed, rise, size_of, traced


@pytest.mark.parametrize(
    ("name", "is_reentrant"),
    [("gpt", None), ("gpt", True), ("gpt", False), ("resnet", None), ("lstm", None)],
)
def test_the_rise_is_the_allocators(name, is_reentrant):
    model, step = WORKLOADS[name]()
    if is_reentrant is not None:
        model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    expected = allocators_rise(step)
    model.zero_grad()
    memory = followed(step)
    assert rise(memory) == pytest.approx(expected, rel=0.03)
    assert sum(memory.at_peak.values()) == memory.peak_bytes
    assert sum(x.nbytes for x in memory.by_line()) == memory.peak_bytes
    assert memory.at_peak["parameters"] == size_of(model.parameters())


def trainer(device="cpu", width=256, batch=4, **settings):
    with torch.device(device):
        net = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, width))
        x = torch.randn(batch, width)
    optimizer = torch.optim.Adam(net.parameters(), **settings)

    def step():
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()

    return net, optimizer, step


@pytest.mark.parametrize("is_warm", [False, True])
def test_the_categories_at_an_updates_peak(is_warm):
    net, _, step = trainer(foreach=True)
    weights = size_of(net.parameters())
    if is_warm:
        step()
    memory = followed(step)
    assert (memory.phase, memory.location.text) == ("optimizer", "optimizer.step()")
    assert memory.at_peak["parameters"] == memory.at_peak["gradients"] == weights
    assert memory.at_peak["optimizer"] == pytest.approx(2 * weights, abs=100)
    old = sum(x.nbytes for x in memory.blocks if x.made_ns is None and x.category != "other")
    assert old == pytest.approx((4 if is_warm else 1) * weights, abs=100)


def test_views_count_once_and_the_peak_has_its_line():
    x = torch.ones(1000, 100)

    def step():
        views = [x.t(), x[:10], x.view(-1), x.expand(3, -1, -1)]
        wide = torch.cat([x, x])
        del wide
        return views[1] + 1

    memory = followed(step)
    assert rise(memory) == 2 * x.nbytes and memory.location.text == "wide = torch.cat([x, x])"
    assert [b.name for b in memory.blocks if b.made_ns is None and b.nbytes == x.nbytes] == ["x"]


@needs_saved_tensors
def test_what_is_saved_agrees_with_the_graph():
    _, step = gpt(2, 32, 50, (2, 8))
    trace = traced(step)
    run, saved = trace.passes[0], {}
    for block in trace.memory["cpu"].blocks:
        if block.category_at(run.start_ns) == "saved":
            saved[block.node] = saved.get(block.node, 0) + block.nbytes
    assert saved == {node.index: node.saved_bytes for node in run.nodes if node.saved_bytes}


def test_the_meta_device_sizes_a_step_as_the_cpu_does():
    here, there = (followed(trainer(x, batch=2048)[2], x) for x in ("cpu", "meta"))
    assert rise(there) == pytest.approx(rise(here), rel=0.001)
    huge = followed(trainer("meta", width=1 << 18)[2], "meta")
    assert huge.at_peak["optimizer"] > 1e12


def test_a_long_loop_stays_bounded_and_shows_a_leak():
    _, _, step = trainer(width=8)
    leak = []

    def loop():
        for _ in range(1200):
            step()
            leak.append(torch.ones(1000))

    memory = followed(loop)
    assert len(memory.levels) < 1000 and memory.listed_ns[0] > 0
    assert rise(memory) == pytest.approx(size_of(leak), rel=0.01)
    assert memory.by_line()[0].location.text == "leak.append(torch.ones(1000))"


def test_it_changes_no_bit_and_leaves_nothing_behind():
    def run():
        torch.manual_seed(0)
        model, step = gpt(2, 32, 50, (2, 8))
        x = torch.rand(50, requires_grad=True)
        with torch.autocast("cpu"):
            loss = step()
        # Under a dispatch mode, torch would take these by other formulas.
        (x + 0.5).prod().backward()
        (x + 0.5).cumprod(0).sum().backward()
        each = torch.func.vmap(torch.func.grad(lambda v: torch.multiply(v * 2, 3).sin()))(x)
        return [loss, x.grad, each.detach(), *(x.grad for x in model.parameters())]

    plain, results = run(), []
    trace = traced(lambda: results.extend(run()))
    assert all(map(torch.equal, plain, results)) and not allocations.is_followed()
    alive = [weakref.ref(x) for x in results]
    results.clear()
    gc.collect()
    assert trace.memory and not any(x() is not None for x in alive)


def test_warnings_and_errors_keep_their_lines():
    def step():
        with pytest.warns(UserWarning, match="degrees of freedom") as warned:
            torch.ones(1).std()
        assert warned[0].filename == __file__
        with pytest.raises(IndexError, match="out of bounds"):
            torch.ones(2)[torch.tensor([5])]

    assert followed(step).peak_bytes > 0


def test_compiled_code_stays_compiled_and_is_marked():
    from torch._dynamo.testing import CompileCounterWithBackend

    counter, x = CompileCounterWithBackend("aot_eager"), torch.ones(10_000, requires_grad=True)
    compiled = torch.compile(lambda x: x.sin().cos(), backend=counter)
    compiled(x).sum().backward()
    trace = traced(lambda: compiled(x).sum().backward())
    assert counter.frame_count == 1 and any(
        "compiled code was not seen" in x for x in trace.notices
    )
    assert rise(trace.memory["cpu"]) >= x.nbytes
    assert any("Compiled" in node.name for node in trace.passes[0].nodes)


def test_it_is_saved_with_the_trace(tmp_path):
    trace = traced(trainer()[2], light=True)
    trace.save(tmp_path / "trace.json")
    assert am.load(tmp_path / "trace.json").memory == trace.memory
    assert "peaked at" in str(trace) and "optimizer state" in str(trace)


def test_it_is_empty_unless_asked_for_and_refused_with_every():
    with am.record() as recording:
        trainer()[2]()
    assert recording.trace.memory == {}
    with pytest.raises(ValueError, match="cannot be combined with `every`"):
        am.record(memory=True, every=10)


def test_each_device_has_its_own(device_kernel):
    device_kernel.check("""
w = torch.ones(1000, 100, device=DEVICE, requires_grad=True)
with am.record(memory=True) as recording:
    w.exp().sum().backward()
    host = torch.ones(10)
memory = recording.trace.memory[DEVICE]
assert 0 <= memory.peak_bytes - memory.start_bytes - 2 * w.nbytes < 100, memory
assert memory.phase == "backward" and memory.at_peak["gradients"] == w.nbytes, memory.at_peak
assert (memory.allocator_bytes is None) == DEVICE.startswith("sim")
assert recording.trace.memory["cpu"].peak_bytes - recording.trace.memory["cpu"].start_bytes == 40
""")


def test_a_reentrant_checkpoints_copies_are_not_kept_by_the_undo_log():
    from torch.utils.checkpoint import checkpoint

    copies, alive = [], []

    def block(x):
        if torch.is_grad_enabled():
            alive.append(sum(copy() is not None for copy in copies))
            copies.append(weakref.ref(x))
        return x.sin()

    with am.record():
        x = torch.ones(3, requires_grad=True)
        for _ in range(4):
            x = checkpoint(block, x, use_reentrant=True)
        x.sum().backward()
    assert alive == [0, 0, 0, 0]


@needs_saved_tensors
def test_a_line_that_runs_a_whole_model_is_told_by_its_modules():
    _, step = gpt(4, 64, 50, (4, 32))
    trace = traced(step)
    most = trace.memory["cpu"].by_line()[0]
    assert most.modules[0][0].endswith("transformer.h.*.mlp.act")
    assert f" in {most.modules[0][0]}\n" in str(trace)


def test_the_meta_device_claims_no_check_of_values():
    trace = traced(trainer("meta")[2])
    checked, unchecked = trace.coverage
    assert "NaN" not in checked and "NaN" in unchecked and "meta" in unchecked
    assert "no values" in trace.plot.gradients().axes[0].texts[0].get_text()
