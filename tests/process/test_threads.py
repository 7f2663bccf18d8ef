"""Handoffs and thread lists, on the engine's real threads."""

import json

import pytest
import torch

from tests.support.oracles import traced
from tests.support.stopping import nest

ROUND_TRIP = """
import threading
from tests.support.stopping import During
seen = {}
def probe(x, name):
    return During.apply(x, lambda: seen.__setitem__(name, threading.get_native_id()))
w = torch.ones(5, requires_grad=True)
a = probe(w, "first cpu")
b = probe(a.to("sim:0"), "sim:0")
c = probe(b.cpu(), "second cpu")
probe(c.to("sim:1"), "sim:1").sum().backward()
"""
PROBES = "[n for n in trace.passes[0].nodes if n.name == 'DuringBackward']"


def test_thread_ids_match_those_read_inside_the_nodes(sim_kernel):
    result = sim_kernel.check(f"%%autograd_threads -o trace{ROUND_TRIP}")
    seen = sim_kernel.eval("seen")
    assert len(set(seen.values())) == 3
    assert sim_kernel.eval(
        f"[(n.device, n.thread.native_id, n.thread.role) for n in {PROBES}]"
    ) == [
        ("sim:1", seen["sim:1"], "autograd device"),
        ("cpu", seen["second cpu"], "main"),
        ("sim:0", seen["sim:0"], "autograd device"),
        ("cpu", seen["first cpu"], "main"),
    ]
    assert sim_kernel.eval(
        "[(h.kind, h.from_thread.name, h.to_thread.name, h.nbytes, h.wait_ns >= 0)"
        " for h in trace.passes[0].handoffs]"
    ) == [
        ("call", "MainThread", "pt_autograd_1", None, True),
        ("gradient", "pt_autograd_1", "MainThread", 20, True),
        ("gradient", "MainThread", "pt_autograd_0", 20, True),
        ("gradient", "pt_autograd_0", "MainThread", 20, True),
    ]
    assert sim_kernel.eval(f"[n.device_ns is None for n in {PROBES}]") == [False, True] * 2
    assert "pt_autograd_0 ran 2 nodes whose gradients were on sim:0 (simulated)" in result.text


def test_a_nested_pass_on_a_device_keeps_its_lines_and_returns_to_the_caller(sim_kernel):
    sim_kernel.check(
        "%%backward_trace -o trace --quiet\nblock = nn.Linear(2, 2).to('sim:0')\n"
        "x = torch.ones(1, 2, device='sim:0', requires_grad=True)\n"
        "torch.utils.checkpoint.checkpoint(block, x, use_reentrant=True).sum().backward()"
    )
    sim_kernel.check("outer, inner = trace.passes")
    assert sim_kernel.eval("[h.kind for h in outer.handoffs]") == ["call", "return"]
    assert sim_kernel.eval(
        "(inner.thread.name, inner.nodes[0].module, inner.nodes[0].location.line)"
    ) == (
        "pt_autograd_0",
        "block",
        4,
    )


def test_same_thread_keeps_device_nodes_on_the_caller(sim_kernel):
    sim_kernel.check(f"%%backward_trace -o trace --same-thread --quiet{ROUND_TRIP}")
    assert sim_kernel.eval("set(seen.values()) == {threading.get_native_id()}")
    assert sim_kernel.eval("[t.role for t in trace.threads]") == ["main"]
    assert sim_kernel.eval("torch.autograd.is_multithreading_enabled()")


@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_deep_nesting_hands_off_to_a_pool_thread_with_no_compiler():
    w = torch.ones(2, requires_grad=True)
    trace = traced(lambda: nest(w, 63, torch.sin).sum().backward())
    (run,) = [run for run in trace.passes if run.handoffs]
    there, back = run.handoffs
    assert (there.kind, there.from_thread.role, there.to_thread.role) == (
        "nested",
        "main",
        "reentrant pool",
    )
    assert there.from_node.name == back.to_node.name == "CheckpointFunctionBackward"
    assert back.kind == "return"


def test_the_list_has_every_thread_with_its_role_and_last_work(sim_kernel):
    sim_kernel.check("torch.set_num_threads(2)\ntorch.ones(10**6).exp().sum();")
    sim_kernel.check(f"%%backward_trace --quiet{ROUND_TRIP}")
    text = sim_kernel.check("%autograd_threads -o threads").text
    sim_kernel.check("import psutil\ntorch.set_num_threads(1)")
    assert sim_kernel.eval(
        "{t.native_id for t in threads} == {t.id for t in psutil.Process().threads()}"
    )
    assert sim_kernel.eval("{t.role for t in threads}") >= {"main", "kernel", "intra-op pool"}
    assert sim_kernel.eval(
        "[(t.os_name, t.device, t.ran, t.debugged) for t in threads if t.role == 'autograd device']"
    ) == [
        ("pt_autograd_0", "sim:0", "2 nodes on sim:0 (simulated)", False),
        ("pt_autograd_1", "sim:1", "3 nodes on sim:1 (simulated)", False),
    ]
    assert "IOPub" not in text and "of the kernel's own threads" in text
    assert "forked child cannot run backward" in text and "Nothing would hold up exit" in text


def test_what_would_hold_up_exit_is_flagged(kernel):
    kernel.check(
        "import multiprocessing, threading, time\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "done, started = threading.Event(), threading.Event()\n"
        "threading.Thread(target=done.wait, name='<b>stays</b>').start()\n"
        "threading.Thread(target=done.wait, name='leaves', daemon=True).start()\n"
        "pool = ThreadPoolExecutor(1, 'busy')\npool.submit(lambda: (started.set(), done.wait()))\n"
        "child = multiprocessing.get_context('spawn').Process(target=time.sleep, args=(99,))\n"
        "child.start()\nstarted.wait()"
    )
    (shown,) = kernel.check("%autograd_threads -o report").displays
    kernel.check("done.set()\nchild.kill()\nchild.join()\npool.shutdown()")
    assert kernel.eval("[t.name for t in report if t.holds_up_exit]") == ["<b>stays</b>", "busy_0"]
    assert kernel.eval("[c.pid for c in report.children if c.holds_up_exit] == [child.pid]")
    assert "not a daemon thread" in shown["text/plain"]
    assert "<b>" not in shown["text/html"]


def test_the_live_list_updates_while_another_cell_is_busy(kernel):
    kernel.check("%autograd_threads --live")
    kernel.client.execute(
        "import threading\ngo = threading.Event()\n"
        "threading.Thread(target=go.wait, name='newcomer', daemon=True).start()\ngo.wait()",
        stop_on_error=False,
    )
    while "newcomer" not in json.dumps(
        (message := kernel.client.get_iopub_msg(timeout=300))["content"].get("data", "")
    ):
        pass
    assert message["msg_type"] == "comm_msg"
    kernel.manager.interrupt_kernel()
    kernel.client.get_shell_msg(timeout=300)
    kernel.check("go.set()\n%reload_ext autograd_magic")
    assert (
        kernel.eval("[t.name for t in threading.enumerate() if 'autograd_magic' in t.name]") == []
    )
