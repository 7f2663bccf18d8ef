import queue
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import autograd_magic as am
from tests.support.capabilities import unexpected
from tests.support.oracles import named
from tests.support.process import run_script


def modes():
    return torch._C._len_torch_function_stack()


def test_concurrent_passes_over_one_model_are_kept_apart():
    net, meet, ids = nn.Linear(2, 1), threading.Barrier(2, timeout=60), {}

    def by_sine():
        ids["SinBackward0"] = threading.get_native_id()
        finish(net(torch.ones(1, 2)).sin())

    def by_cosine():
        ids["CosBackward0"] = threading.get_native_id()
        finish(net(torch.ones(1, 2)).cos())

    def finish(loss):
        loss.register_hook(lambda gradient: (meet.wait(), gradient)[1])
        loss.backward()

    with am.record() as recording:
        workers = [threading.Thread(target=step) for step in (by_sine, by_cosine)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert len(recording.trace.passes) == 2
    for run in recording.trace.passes:
        root = run.nodes[0]
        assert {node.thread.native_id for node in run.nodes} == {ids[root.name]}
        assert run.thread.role == "python"
        assert f".{root.name[:3].lower()}()" in root.location.text
        assert named(run, "AddmmBackward0").module == "net"


def test_a_graph_built_on_several_threads_has_the_right_module_for_each_node(tmp_path):
    """In a fresh process, where all three threads number their nodes from zero."""
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import torch, autograd_magic as am
        left, right, x = torch.nn.Tanh(), torch.nn.Sigmoid(), torch.ones(2, requires_grad=True)
        with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as two:
            one.submit(int).result()
            with am.record() as recording:
                a = one.submit(lambda: left(x)).result()
                b = two.submit(lambda: right(x)).result()
                (a * b).sum().backward()
        for node in recording.trace.passes[0].nodes[:4]:
            print(node.name, node.module, node.location.line)
    """
    assert run_script(tmp_path, script).stdout.splitlines() == [
        "SumBackward0 None 10",
        "MulBackward0 None 10",
        "TanhBackward0 left 8",
        "SigmoidBackward0 right 9",
    ]


def test_a_pool_is_observed_during_its_tasks_only():
    w = torch.ones((), requires_grad=True)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with am.record() as recording:
            pool.submit(lambda: w.exp().backward()).result()
        assert pool.submit(modes).result() == 0
    assert "w.exp()" in recording.trace.passes[0].nodes[0].location.text


@pytest.mark.parametrize("started_before", [True, False])
def test_a_worker_that_outlives_the_recording_is_observed_and_then_left_alone(started_before):
    jobs, results, w = queue.Queue(), queue.Queue(), torch.ones((), requires_grad=True)

    def serve():
        while job := jobs.get():
            results.put(job())

    def run(job):
        jobs.put(job)
        return results.get(timeout=60)

    worker = threading.Thread(target=serve)
    if started_before:
        worker.start()
        run(int)
        while not jobs.not_empty._waiters:
            threading.Event().wait(0.001)
    with am.record() as recording:
        if not started_before:
            worker.start()
        run(lambda: w.exp().backward())
    run(lambda: w.exp())
    assert run(modes) == 0
    jobs.put(None)
    worker.join()
    assert "w.exp()" in recording.trace.passes[0].nodes[0].location.text


def test_a_pass_that_outlasts_the_recording_is_left_out_and_finishes():
    inside, go_on = threading.Event(), threading.Event()
    w = torch.ones((), requires_grad=True)

    def pause(gradient):
        inside.set()
        go_on.wait(60)

    def step():
        hidden = w * 3
        hidden.register_hook(pause)
        (hidden * 2).backward()

    worker = threading.Thread(target=step)
    with am.record() as recording:
        worker.start()
        inside.wait(60)
    go_on.set()
    worker.join()
    assert w.grad == 6
    assert recording.trace.passes == []
    assert "still running" in unexpected(recording.trace.notices)[0]
