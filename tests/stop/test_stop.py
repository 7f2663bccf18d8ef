"""Real signals, sent from known points inside a step."""

import asyncio
import cmd
import contextlib
import cProfile
import functools
import gc
import io
import itertools
import pdb
import signal
import socket
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from autograd_magic._stop import requests
from autograd_magic._stop.guarded_pass import running
from autograd_magic._torch.gradients import GradientSnapshot
from tests.support.oracles import bits, process_state
from tests.support.stopping import (
    During,
    PressingOptimizer,
    nest,
    press_stop,
    stop_and_wait,
    until_stop_is_pending,
    wait_until,
)


@pytest.fixture(autouse=True)
def default_handler():
    """A test runner started in the background inherits an ignored SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def stopped(step, kind=KeyboardInterrupt, **options):
    with pytest.raises(kind) as raised, am.record(**options) as recording:
        step()
    return str(raised.value), recording.trace


def gradients(*tensors):
    return [(id(tensor.grad), bits(tensor.grad)) for tensor in tensors]


def two_layers():
    return nn.Linear(3, 3), nn.Linear(3, 3), torch.ones(2, 3)


def test_a_stop_lands_at_the_next_node_and_says_what_happened():
    first, second, x = two_layers()
    before = process_state()
    with pytest.raises(KeyboardInterrupt) as raised, am.record() as recording:
        hidden = first(x)
        second(During.apply(hidden, press_stop)).sum().backward()
    (run,) = recording.trace.passes
    node = run.nodes[run.stopped_at]
    assert str(raised.value) == (
        f"Stopped at node 7 of 10 (`AddmmBackward0`, `first`, line {node.location.line}). "
        "Gradients of 2 parameters restored. Run the forward again before the next backward."
    )
    assert (run.status, run.error, node.ran) == ("interrupted", str(raised.value), False)
    assert [p.grad for p in (*first.parameters(), *second.parameters())] == [None] * 4
    assert recording.trace.findings == []
    assert process_state() == before


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("create_graph", [False, True])
def test_accumulated_sparse_and_retained_gradients_come_back(create_graph):
    table, layer = nn.Embedding(5, 3, sparse=True), nn.Linear(3, 3)
    first = torch.ones(3, requires_grad=True)

    def forward(action):
        kept = layer(During.apply(first * 2, action) + table(torch.tensor([1, 1, 2])))
        kept.retain_grad()
        return kept

    forward(int).sum().backward()
    with am.record():
        kept = forward(lambda: press_stop() if watched else None)
        watched = []
        kept.square().sum().backward(retain_graph=True)
        watched = [table.weight, first, kept, *layer.parameters()]
        before, indices = gradients(*watched), table.weight.grad._indices().clone()
        with pytest.raises(KeyboardInterrupt, match="3 parameters and 1 retained tensor restored"):
            kept.exp().sum().backward(create_graph=create_graph)
    assert gradients(*watched) == before
    assert torch.equal(table.weight.grad._indices(), indices)


@pytest.mark.parametrize("by_inputs", [False, True])
def test_a_gradient_retained_before_the_recording_comes_back(by_inputs):
    x = torch.ones(3, requires_grad=True)
    hidden = [During.apply(x * 2, press_stop).exp()]
    if not by_inputs:
        hidden[0].retain_grad()
    stopped(lambda: hidden[0].sum().backward(inputs=[x, *hidden] if by_inputs else None))
    assert hidden[0].grad is None


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_parameters_inside_a_checkpoint_come_back(use_reentrant):
    first, second, x = two_layers()
    second(x).sum().backward()
    before = gradients(*second.parameters())

    def step():
        hidden = During.apply(first(x), press_stop)
        checkpoint(second, hidden, use_reentrant=use_reentrant).sum().backward()

    stopped(step)
    assert gradients(*second.parameters()) == before


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_stop_reaches_the_pool_thread_of_deeply_nested_passes():
    w, inner = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
    message, trace = stopped(
        lambda: nest(w, 64, lambda x: During.apply(x.sin(), stop_and_wait) * inner).sum().backward()
    )
    assert "of a nested pass (`SinBackward0`" in message
    assert (w.grad, inner.grad) == (None, None)
    assert {run.status for run in trace.passes} == {"interrupted"}
    assert trace.passes[-1].thread.role == "reentrant pool"


def test_a_pass_that_had_finished_stays_whole():
    w = torch.ones((), requires_grad=True)
    w.register_post_accumulate_grad_hook(lambda _: press_stop())
    message, trace = stopped(lambda: (w * 3).backward())
    assert "had already finished" in message
    assert (w.grad, trace.passes[0].status) == (3, "completed")


def test_two_quick_presses_give_one_exception():
    w, caught = torch.ones((), requires_grad=True), 0
    with am.record():
        try:
            During.apply(w.exp(), lambda: (press_stop(), press_stop())).backward()
        except KeyboardInterrupt:
            caught += 1
        w.exp().backward()
    assert caught == 1


def test_a_press_in_the_forward_raises_at_once():
    reached = []
    message, _ = stopped(lambda: (press_stop(), reached.append(1)))
    assert (message, reached) == ("", [])


def test_a_press_inside_a_finalizer_is_not_lost():
    def step():
        weakref.finalize(torch.ones(1), press_stop)
        wait_until(lambda: False)

    stopped(step)


def test_a_press_while_the_first_is_being_noted_is_the_same_one():
    def press_again(frame, event, arg):
        if event == "call" and frame.f_code.co_name == "_request":
            sys.setprofile(None)
            signal.raise_signal(signal.SIGINT)

    def step():
        sys.setprofile(press_again)
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
            wait_until(lambda: False)
        assert sys.getprofile() is None

    assert not is_interrupted(step)


def test_a_press_in_a_finalizer_that_the_first_sets_off_is_the_same_one():
    def pressing_when_freed():
        tensor = torch.ones(1)
        weakref.finalize(tensor, signal.raise_signal, signal.SIGINT)
        return tensor

    def step():
        try:
            print(pressing_when_freed(), signal.raise_signal(signal.SIGINT))
        except KeyboardInterrupt:
            wait_until(lambda: requests.undelivered(threading.get_ident()) is None)

    assert not is_interrupted(step)


def is_interrupted(step):
    try:
        with am.record():
            step()
    except KeyboardInterrupt:
        return True
    return False


def test_an_optimizer_step_is_finished_first():
    layer, reached = nn.Linear(2, 2), []
    message, _ = stopped(lambda: (PressingOptimizer(layer.parameters()).step(), reached.append(1)))
    assert "optimizer.step() had finished" in message
    assert all((parameter == 7).all() for parameter in layer.parameters())
    assert reached == []


def test_an_optimizer_step_is_finished_first_under_a_profiler():
    layer = nn.Linear(2, 2)
    with cProfile.Profile():
        stopped(lambda: PressingOptimizer(layer.parameters()).step())
    assert all((parameter == 7).all() for parameter in layer.parameters())


def test_a_step_with_a_closure_stops_in_its_backward():
    w, calls = torch.ones(3, requires_grad=True), itertools.count(1)
    optimizer = torch.optim.LBFGS([w])

    def closure():
        optimizer.zero_grad()
        if next(calls) == 2:
            press_stop()
        (loss := (w**4).sum()).backward()
        return loss

    message, trace = stopped(lambda: optimizer.step(closure))
    assert "Stopped at node 1 of 3" in message and "closure" in message
    assert [run.status for run in trace.passes] == ["completed", "interrupted"]


@pytest.mark.parametrize("wrap", [lambda closure: closure, functools.partial])
def test_a_later_press_breaks_out_of_a_closure_that_never_reaches_backward(capsys, wrap):
    w = torch.ones(3, requires_grad=True)

    def closure():
        stop_and_wait()
        wait_until(lambda: requests.pending[0].is_announced)
        for _ in range(200):
            press_stop()
            time.sleep(0.05)
        raise AssertionError("the stop never landed")

    message, _ = stopped(lambda: torch.optim.LBFGS([w]).step(wrap(closure)))
    assert "inside the closure" in message and "had finished" not in message
    assert "press Stop again" in capsys.readouterr().err
    assert w.tolist() == [1, 1, 1]


def test_no_number_of_presses_breaks_into_the_update_after_a_closure():
    class Insisted(torch.optim.SGD):
        def step(self, closure):
            closure()
            stop_and_wait()
            while not requests.pending[0].is_forced:
                press_stop()
                time.sleep(0.05)
            super().step()

    w = torch.ones((), requires_grad=True)
    message, _ = stopped(lambda: Insisted([w], lr=1).step(lambda: (w * 3).backward()))
    assert "had finished" in message and w.item() == -2


@pytest.mark.parametrize("prompt", [cmd.Cmd, pdb.Pdb])
def test_a_recording_begun_from_a_prompt_is_guarded_like_any_other(prompt):
    class Shell(prompt):
        def do_train(self, _):
            said.append(stopped(lambda: (During.apply(w * 1, stop_and_wait) * 2).backward())[0])
            said.append(stopped(lambda: time.sleep(30), TimeoutError, timeout=0.1)[0])
            return True

    w, said = torch.ones((), requires_grad=True), []
    shell = Shell(stdin=io.StringIO("train\n"), stdout=io.StringIO())
    shell.use_rawinput = False
    if prompt is pdb.Pdb:
        shell.reset()
        shell.interaction(sys._getframe(), None)
    else:
        shell.cmdloop()
    assert "Stopped at node 3 of 4" in said[0] and said[1].startswith("Timed out")


def test_what_was_not_undone_is_named():
    norm, layer, x = nn.BatchNorm1d(3), nn.Linear(3, 3), torch.randn(4, 3)
    optimizer = torch.optim.SGD([layer.bias])
    layer.bias.register_post_accumulate_grad_hook(lambda _: optimizer.step())
    message, _ = stopped(lambda: layer(During.apply(norm(x), press_stop)).sum().backward())
    lasting = message.partition("Not undone: ")[2]
    assert "BatchNorm" in lasting and "hooks" in lasting and "1 parameter during" in lasting


def test_a_stop_under_ddp_is_not_called_safe_for_the_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        model = nn.parallel.DistributedDataParallel(nn.Linear(2, 2))
        message, _ = stopped(
            lambda: During.apply(model(torch.ones(2)), press_stop).sum().backward()
        )
    finally:
        torch.distributed.destroy_process_group()
    assert "DDP's buckets" in message and "other ranks" in message


@pytest.mark.parametrize("reason", ["switched off", "no memory"])
def test_without_the_undo_copy_the_pass_runs_to_its_end(monkeypatch, reason):
    def out_of_memory(snapshot):
        torch.empty(2**60, dtype=torch.uint8)

    if reason == "no memory":
        monkeypatch.setattr(GradientSnapshot, "keep_values", out_of_memory)
    a, b = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    (a + b).backward()
    message, _ = stopped(
        lambda: (During.apply(a * 1, press_stop) + b).backward(), undo_copy=reason == "no memory"
    )
    assert reason in message and "whole" in message
    assert (a.grad, b.grad) == (2, 2)


def test_a_later_press_breaks_out_of_a_stuck_python_node(capsys):
    def stuck():
        stop_and_wait()
        wait_until(lambda: requests.pending[0].is_announced)
        while True:
            press_stop()
            time.sleep(0.05)

    a, b = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    message, _ = stopped(lambda: (During.apply(a * 1, stuck) + b).backward())
    assert "DuringBackward" in message and b.grad is None
    said = capsys.readouterr().err
    assert "waiting for node `DuringBackward`" in said and "--isolate" in said


def test_a_timeout_takes_the_same_path():
    def step():
        while True:
            w.grad = None
            (During.apply(w * 1, until_stop_is_pending) + other).backward()

    w, other = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    message, _ = stopped(step, TimeoutError, timeout=0.2)
    assert message.startswith("Timed out after 0.2 s.")
    assert (w.grad, other.grad) == (None, None)


def test_a_timeout_ends_a_sleep():
    assert (
        stopped(lambda: time.sleep(500), TimeoutError, timeout=0.05)[0] == "Timed out after 0.05 s."
    )


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "3", True])
def test_a_bad_timeout_is_refused(timeout):
    with pytest.raises(ValueError, match="positive number of seconds"):
        am.record(timeout=timeout)


def test_timeouts_work_off_the_main_thread():
    def in_a_pass():
        (During.apply(w * 1, until_stop_is_pending) + other).backward()

    def in_python():
        while True:
            pass

    w, other = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    with ThreadPoolExecutor(1) as pool:
        for step in (in_a_pass, in_python):
            message, _ = pool.submit(stopped, step, TimeoutError, timeout=0.2).result()
            assert message.startswith("Timed out after 0.2 s.")
    assert other.grad is None


def test_passes_on_worker_threads_are_stopped_and_restored_first():
    shared, inside = torch.ones((), requires_grad=True), threading.Barrier(3, timeout=60)
    shared.grad = torch.tensor(5.0)

    def work():
        own = torch.ones((), requires_grad=True)
        (
            During.apply(own * 1, lambda: (inside.wait(), until_stop_is_pending())) + shared
        ).backward()

    with ThreadPoolExecutor(2) as pool, am.record():
        jobs = [pool.submit(work) for _ in range(2)]
        inside.wait()
        with pytest.raises(KeyboardInterrupt, match="Stopped at node"):
            press_stop()
        assert shared.grad == 5
    assert [type(job.exception()) for job in jobs] == [KeyboardInterrupt] * 2


@pytest.mark.parametrize("raises", [True, False])
def test_the_users_own_handler_decides(raises):
    def handler(number, frame):
        calls.append(number)
        if raises:
            raise LookupError

    calls, a, b = [], torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    signal.signal(signal.SIGINT, handler)
    try:
        with am.record():
            (During.apply(a * 1, press_stop) + b).backward()
    except LookupError:
        assert raises and (a.grad, b.grad) == (None, None)
    else:
        assert not raises and (a.grad, b.grad) == (1, 1)
    assert calls == [signal.SIGINT]
    assert signal.getsignal(signal.SIGINT) is handler


def test_the_wakeup_fd_gets_its_bytes_and_is_restored():
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    previous = signal.set_wakeup_fd(writer.fileno())
    with reader, writer:
        stopped(lambda: During.apply(torch.ones((), requires_grad=True), press_stop).backward())
        assert signal.set_wakeup_fd(previous) == writer.fileno()
        assert reader.recv(9) == bytes([signal.SIGINT])


def test_asyncio_gets_a_signal_that_came_during_a_pass():
    async def main():
        arrived, w = asyncio.Event(), torch.ones((), requires_grad=True)
        asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, arrived.set)
        with am.record():
            During.apply(w, lambda: signal.raise_signal(signal.SIGUSR1)).backward()
        return await asyncio.wait_for(arrived.wait(), 60)

    assert asyncio.run(main())


def test_a_timeout_cannot_be_swallowed_by_a_library():
    def ignoring_os_errors():
        with contextlib.suppress(OSError):
            time.sleep(500)

    assert stopped(ignoring_os_errors, TimeoutError, timeout=0.05)[0] == "Timed out after 0.05 s."


def test_a_timeout_ends_a_loop_that_skips_failed_steps():
    def loop():
        while True:
            with contextlib.suppress(Exception):
                During.apply(w * 1, until_stop_is_pending).backward()

    w = torch.ones((), requires_grad=True)
    stopped(loop, TimeoutError, timeout=0.05)
    assert w.grad is None


def test_many_timeouts_neither_hang_nor_turn_into_interrupts():
    def loop():
        while True:
            w.exp().backward()

    w, thresholds = torch.ones((), requires_grad=True), gc.get_threshold()
    gc.set_threshold(50)  # A collection at the wrong moment could deadlock the interpreter.
    try:
        for number in range(100):
            stopped(loop, TimeoutError, timeout=0.002 + number / 50_000, light=True)
    finally:
        gc.set_threshold(*thresholds)


def test_an_error_in_the_node_that_a_stop_waits_for_still_restores():
    a, b = torch.ones((), requires_grad=True), torch.ones((), requires_grad=True)
    message, _ = stopped(
        lambda: (During.apply(a * 1, lambda: (press_stop(), 1 / 0)) + b).backward()
    )
    assert b.grad is None and "ZeroDivisionError" in message


def test_a_gradient_that_a_function_writes_itself_comes_back():
    w = torch.ones((), requires_grad=True)
    w.grad = torch.tensor(5.0)
    message, _ = stopped(
        lambda: During.apply(w * 1, lambda: (w.grad.add_(1), press_stop())).backward()
    )
    assert w.grad == 5 and "1 parameter restored" in message


def test_a_pools_waiting_tasks_are_stopped_too():
    def work():
        During.apply(w * 1, until_waiting_for_pool).backward()

    def until_waiting_for_pool():
        wait_until(lambda: requests.pending)

    def step():
        with ThreadPoolExecutor(1) as pool:
            jobs.extend(pool.submit(work) for _ in range(3))
            wait_until(lambda: running)
            press_stop()

    w, jobs = torch.ones((), requires_grad=True), []
    stopped(step)
    assert [type(job.exception()) for job in jobs] == [KeyboardInterrupt] * 3
    assert w.grad is None
