"""Passes of several threads into the same gradients, stopped in the worst interleavings.

A test may hold one thread at an awkward point until the other has overtaken it. When the undo log
rightly keeps the other from doing so, the hold simply runs out.
"""

import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

import autograd_magic as am
from autograd_magic._torch.gradients import GradientSnapshot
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


def on_another_thread(work):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(work).result()


def stopped_half_way(leaves, meanwhile, in_function=False, **options):
    """A pass that adds 1 to each leaf. It has done so for the later half when `meanwhile` runs."""

    def midway(*_):
        on_another_thread(meanwhile)
        press_stop()

    with pytest.raises(KeyboardInterrupt) as raised, am.record(**options):
        terms = [
            During.apply(leaf, midway) if in_function and number == 2 else leaf * 1
            for number, leaf in enumerate(leaves)
        ]
        if not in_function:
            terms[2].register_hook(midway)
        sum(terms).backward()
    return str(raised.value), [None if leaf.grad is None else leaf.grad.item() for leaf in leaves]


def six_leaves(gradient):
    leaves = [torch.zeros((), requires_grad=True) for _ in range(6)]
    for leaf in leaves:
        leaf.grad = None if gradient is None else torch.tensor(gradient)
    return leaves


def add_ten(leaves, **options):
    sum(leaf * 10 for leaf in leaves).backward(**options)


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize("passes", [1, 3])
@pytest.mark.parametrize("earlier", [None, 100.0])
def test_passes_that_another_thread_finished_are_kept_exactly(earlier, passes, in_function):
    leaves = six_leaves(earlier)
    objects = [leaf.grad for leaf in leaves]
    said, found = stopped_half_way(
        leaves, lambda: [add_ten(leaves) for _ in range(passes)], in_function
    )
    assert "3 parameters restored" in said and found == [(earlier or 0) + 10 * passes] * 6
    assert earlier is None or all(map(operator.is_, objects, (leaf.grad for leaf in leaves)))


@pytest.mark.parametrize(("passes", "expected"), [(0, None), (1, 10)])
def test_gradients_that_another_thread_cleared_do_not_come_back(passes, expected):
    def clear_and_add():
        torch.optim.SGD(leaves).zero_grad()
        for _ in range(passes):
            add_ten(leaves)

    leaves = six_leaves(100.0)
    assert stopped_half_way(leaves, clear_and_add)[1] == [expected] * 6


def add_ten_by_hand(leaves):
    for leaf in leaves:
        leaf.grad = torch.tensor(10.0) if leaf.grad is None else leaf.grad.add_(10)


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize(
    ("other", "options", "expected"),
    [
        (partial(add_ten, create_graph=True), {}, [11] * 6),
        (add_ten, {"undo_copy": False}, [11] * 6),
        (add_ten_by_hand, {}, [11] * 6),
    ],
)
def test_a_pass_that_cannot_be_told_from_the_other_runs_to_its_end(other, options, expected):
    leaves = six_leaves(None)
    said, found = stopped_half_way(leaves, lambda: other(leaves), **options)
    assert "ran to its end" in said and found == expected


@pytest.mark.parametrize("other_is_first", [False, True])
def test_a_pass_that_is_not_stopped_keeps_what_it_had_added(other_is_first):
    """It has a recording of its own, so Stop is not meant for it."""
    leaves, half_way, may_go_on = six_leaves(100.0), threading.Event(), threading.Event()

    def pause(_):
        half_way.set()
        assert may_go_on.wait(60)

    def other():
        with am.record():
            terms = [leaf * 10 for leaf in leaves]
            terms[1].register_hook(pause)
            sum(terms).backward()

    def start():
        if not half_way.is_set():
            pool.submit(other)
            assert half_way.wait(60)

    with ThreadPoolExecutor(1) as pool:
        if other_is_first:
            start()
        _, found = stopped_half_way(leaves, start)
        may_go_on.set()
    assert found == [100] * 2 + [110] * 4
    assert [leaf.grad.item() for leaf in leaves] == [110] * 6


def test_the_other_threads_sparse_gradient_is_kept():
    table = torch.nn.Embedding(3, 1, sparse=True)

    def midway():
        on_another_thread(lambda: (table(torch.tensor([2])) * 10).sum().backward())
        press_stop()

    with pytest.raises(KeyboardInterrupt, match="restored"), am.record():
        first = During.apply(torch.ones((), requires_grad=True), midway)
        (first + table(torch.tensor([0])).sum()).backward()
    assert table.weight.grad.is_sparse
    assert table.weight.grad.to_dense().flatten().tolist() == [0, 0, 10]
