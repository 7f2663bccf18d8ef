"""Two threads' passes into one gradient, stopped together, in the worst interleavings.

Each test holds one thread at an awkward point until the other has overtaken it. When the undo log
rightly keeps the other from doing so, the hold simply runs out.
"""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import autograd_magic as am
from autograd_magic._engine.gradients import GradientSnapshot
from tests.support.stopping import During, press_stop, until_stop_is_pending

HOLD_SECONDS = 0.5


@pytest.fixture
def shared():
    leaf = torch.ones((), requires_grad=True)
    leaf.grad = torch.tensor(5.0)
    return leaf


def stop_two_passes(shared, second_may_start, has_added, first_may_stop):
    """`has_added` is a pair of events, which each pass sets once it has added to `shared.grad`."""

    def work(number):
        def wait_for_the_stop():
            has_added[number].set()
            until_stop_is_pending()
            assert number or first_may_stop.wait(60)

        assert not number or second_may_start.wait(60)
        (During.apply(torch.ones((), requires_grad=True), wait_for_the_stop) + shared).backward()

    with ThreadPoolExecutor(2) as pool, am.record():
        jobs = [pool.submit(work, number) for number in range(2)]
        assert all(event.wait(60) for event in has_added)
        assert shared.grad == 7
        with pytest.raises(KeyboardInterrupt, match="Stopped at node"):
            press_stop()
    assert [type(job.exception()) for job in jobs] == [KeyboardInterrupt] * 2


def test_the_oldest_copy_holds_no_write_of_the_other_pass(shared, monkeypatch):
    first_is_copying, always, *has_added = (threading.Event() for _ in range(4))
    keep_values = GradientSnapshot.keep_values

    def slow_to_copy(snapshot):
        if snapshot.owner is shared and not first_is_copying.is_set():
            first_is_copying.set()
            has_added[1].wait(HOLD_SECONDS)
        keep_values(snapshot)

    monkeypatch.setattr(GradientSnapshot, "keep_values", slow_to_copy)
    always.set()
    stop_two_passes(shared, first_is_copying, has_added, always)
    assert shared.grad == 5


def test_a_newer_copy_is_not_put_back_over_an_older_one(shared, monkeypatch):
    second_is_restoring, first_has_restored, *has_added = (threading.Event() for _ in range(4))
    restore = GradientSnapshot.restore

    def slow_to_restore(snapshot):
        if snapshot.owner is shared and snapshot.copy == 6:
            second_is_restoring.set()
            first_has_restored.wait(HOLD_SECONDS)
        is_whole = restore(snapshot)
        if snapshot.owner is shared and snapshot.copy == 5:
            first_has_restored.set()
        return is_whole

    monkeypatch.setattr(GradientSnapshot, "restore", slow_to_restore)
    stop_two_passes(shared, has_added[0], has_added, second_is_restoring)
    assert shared.grad == 5


def test_a_gradient_is_not_taken_from_a_thread_that_is_adding_to_it():
    shared, seen = torch.ones((), requires_grad=True), []
    first_has_added, second_is_adding, first_has_stopped = (threading.Event() for _ in range(3))

    def inside_the_node(leaf):
        if first_has_added.is_set():
            second_is_adding.set()
            until_stop_is_pending()
            first_has_stopped.wait(HOLD_SECONDS)
            seen.append(leaf.grad is not None)

    def step(in_backward):
        (During.apply(torch.ones((), requires_grad=True), in_backward) + shared).backward()

    def first():
        try:
            step(lambda: (first_has_added.set(), until_stop_is_pending()))
        finally:
            first_has_stopped.set()

    shared.register_post_accumulate_grad_hook(inside_the_node)
    with ThreadPoolExecutor(2) as pool, am.record():
        pool.submit(first)
        assert first_has_added.wait(60)
        pool.submit(step, int)
        assert second_is_adding.wait(60)
        with pytest.raises(KeyboardInterrupt, match="Stopped at node"):
            press_stop()
    assert (seen, shared.grad) == ([True], None)
