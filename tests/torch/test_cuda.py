"""Skipped without a CUDA device."""

import signal

import pytest
import torch
from torch import nn

import autograd_magic as am
from tests.support.oracles import bits, named, traced
from tests.support.process import run_script
from tests.support.stopping import During, stop_and_wait

pytestmark = pytest.mark.cuda


def test_nodes_have_device_times_and_run_on_the_device_thread():
    net, x = nn.Linear(512, 512).cuda(), torch.randn(512, 512, device="cuda")
    trace = traced(lambda: net(x).square().sum().backward())
    node = named(trace.passes[0], "AddmmBackward0")
    assert (node.device, node.thread.role) == ("cuda:0", "autograd device")
    assert node.device_ns > 0 and node.duration_ns > 0
    norm = named(trace.passes[0], "net.weight").grad_norm
    assert norm == pytest.approx(net.weight.grad.norm().item(), rel=1e-5)
    assert trace.notices == []


def test_nothing_synchronises_before_the_pass_ends():
    w = torch.ones(8, device="cuda", requires_grad=True)
    w.register_post_accumulate_grad_hook(lambda _: torch.cuda.set_sync_debug_mode("default"))
    with am.record() as recording:
        torch.cuda.set_sync_debug_mode("error")
        w.exp().sin().sum().backward()
    assert recording.trace.notices == []


def test_a_stop_restores_gradients_on_the_device():
    first, second = nn.Linear(3, 3).cuda(), nn.Linear(3, 3).cuda()
    x = torch.ones(2, 3, device="cuda")
    second(x).sum().backward()
    before = bits(second.weight.grad)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt, match="restored"), am.record():
        second(During.apply(first(x), stop_and_wait)).sum().backward()
    assert bits(second.weight.grad) == before


def test_recording_on_the_cpu_does_not_initialise_cuda(tmp_path):
    script = """
        import torch, autograd_magic as am
        with am.record():
            torch.ones(2, requires_grad=True).exp().sum().backward()
        print(torch.cuda.is_initialized())
    """
    assert run_script(tmp_path, script).stdout == "False\n"
