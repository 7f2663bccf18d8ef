"""A pass that begins while another thread's is still running."""

import threading
from concurrent.futures import ThreadPoolExecutor

import torch

from tests.support.oracles import traced


def test_the_other_threads_share_is_not_taken_for_one_from_before():
    weight = torch.ones(3, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    has_added, may_end = threading.Event(), threading.Event()

    def hold_the_first(_):
        if not has_added.is_set():
            has_added.set()
            assert may_end.wait(60)

    def step():
        other = torch.ones(3, requires_grad=True)
        other.register_post_accumulate_grad_hook(hold_the_first)
        early = other.sin()  # Made first, so its nodes run after the weight's.
        with ThreadPoolExecutor(2) as pool:
            first = pool.submit((early + weight.exp()).sum().backward)
            assert has_added.wait(60)
            pool.submit(weight.square().sum().backward).result()
            may_end.set()
            first.result()
        optimizer.step()

    assert "stale-grad" not in {finding.kind for finding in traced(step).findings}


def test_threads_with_models_of_their_own_do_not_accumulate():
    x, y, both = torch.randn(20, 6), torch.randn(20, 1), threading.Barrier(2, timeout=60)

    def fit(net):
        optimizer = torch.optim.SGD(net.parameters(), 0.05)
        for _ in range(3):
            optimizer.zero_grad()
            both.wait()
            (net(x) - y).square().mean().backward()
            both.wait()
            optimizer.step()
            both.wait()

    def step():
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fit, [torch.nn.Linear(6, 1) for _ in range(2)]))

    assert traced(step).findings == []
