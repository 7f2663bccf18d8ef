"""The kernel's own interrupt, on the CPU and on device threads."""

import json
import subprocess
import sys

import pexpect
import pytest

from tests.support.kernel import PATIENCE, ROOT, interrupt_on
from tests.support.process import run_script
from tests.support.soak import soak
from tests.support.trainings import TRAININGS

TRACED = "%%backward_trace -o trace\n"
WIDGET_VIEW = "application/vnd.jupyter.widget-view+json"
SET_UP = """
import threading
from tests.support.oracles import bits
from tests.support.stopping import *

def ask_for_stop():
    print("press now", flush=True)
    until_stop_is_pending()

first, second = nn.Linear(3, 3).to(device), nn.Linear(3, 3).to(device)
x = torch.ones(2, 3).to(device)
second(first(x)).sum().backward()
state = lambda: [(id(p.grad), bits(p.grad)) for p in (*first.parameters(), *second.parameters())]
before = state()
"""


@pytest.fixture
def kernel(sim_kernel):
    yield sim_kernel
    sim_kernel.check("%autograd_guard off")


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
@pytest.mark.parametrize("heading", [TRACED, "# guarded\n"])
def test_stop_restores_the_gradients(kernel, device, heading):
    kernel.check(f"device = {device!r}\n{SET_UP}\n%autograd_guard on")
    result = kernel.run(
        f"{heading}second(During.apply(first(x), ask_for_stop)).sum().backward()",
        on_message=interrupt_on(kernel, "press now"),
    )
    assert result.error == "KeyboardInterrupt"
    assert result.reply["evalue"].startswith(
        "Stopped at node 7 of 10 (`AddmmBackward0`, `first`, line 2). Gradients of 2 parameters"
    )
    assert "autograd_magic" not in result.traceback and "During handling" not in result.traceback
    assert kernel.eval("state() == before")


def test_a_device_thread_that_is_still_in_a_node_is_waited_for(kernel):
    """The CPU thread stops at once, while the device's is in a hook that precedes a write."""
    kernel.check(f"device = 'sim:1'\n{SET_UP}")
    result = kernel.run(
        f"""{TRACED}
entered, w = threading.Event(), torch.ones(2, requires_grad=True)
def linger(gradient):
    entered.set()
    wait_until(lambda: any(r.snapshots or r.delivered_at for r in requests.pending) or stopping())
stopping = lambda: any(f.f_code.co_name == "visit" for f in sys._current_frames().values())
kept = second(x)
kept.retain_grad()
kept.register_hook(linger)
(During.apply(w * 1, lambda: (entered.wait(), ask_for_stop())).sum() + kept.sum().cpu()).backward()
""",
        on_message=interrupt_on(kernel, "press now"),
    )
    assert result.error == "KeyboardInterrupt", result.traceback
    assert kernel.eval("(state() == before, kept.grad, w.grad)") == (True, None, None)


def test_a_timeout_on_a_device_thread(kernel):
    kernel.check(f"device = 'sim:0'\n{SET_UP}")
    result = kernel.run(
        "%%backward_trace --timeout 0.3\n"
        "second(During.apply(first(x), until_stop_is_pending)).sum().backward()"
    )
    assert result.error == "TimeoutError"
    assert kernel.eval("state() == before")


def test_progress_and_a_pending_stop_name_the_node(kernel):
    def on_message(message):
        content = json.dumps(message["content"])
        if "Pass 1: 5 of 10 nodes, in DuringBackward, line 2 on pt_autograd_0" in content:
            kernel.manager.interrupt_kernel()

    kernel.check(f"device = 'sim:0'\n{SET_UP}\nimport ipywidgets")
    kernel.check("widgets = set(ipywidgets.Widget.widgets)")
    announced = "lambda: wait_until(lambda: any(r.is_announced for r in requests.pending))"
    result = kernel.run(
        f"{TRACED}second(During.apply(first(x), {announced})).sum().backward()",
        on_message=on_message,
    )
    assert result.error == "KeyboardInterrupt"
    assert "waiting for node `DuringBackward`" in result.stderr and "--isolate" in result.stderr
    assert list(result.displays[0]) == [WIDGET_VIEW, "application/vnd.autograd-magic.live+json"]
    (emptied,) = result.contents("update_display_data")
    assert emptied["data"] == {"text/html": "", "text/plain": ""}
    assert kernel.eval("widgets == set(ipywidgets.Widget.widgets)")


def test_a_cell_with_a_progress_bar_passes_strict_nbval(tmp_path):
    import nbformat
    from nbformat import v4

    source = "%%backward_trace\nimport time\nprint('before')\ntime.sleep(1.5)\nprint('after')"
    cells = [v4.new_code_cell("%load_ext autograd_magic"), v4.new_code_cell(source)]
    nbformat.write(v4.new_notebook(cells=cells), tmp_path / "slow.ipynb")
    for command in (
        ["jupyter", "execute", "--inplace", "slow.ipynb"],
        ["pytest", "--nbval", "--nbval-current-env", "slow.ipynb"],
    ):
        done = subprocess.run([sys.executable, "-m", *command], cwd=tmp_path, capture_output=True)
        assert done.returncode == 0, done.stdout.decode() + done.stderr.decode()


def test_the_guard_reports_its_state_and_leaves_nothing_between_cells(kernel):
    assert kernel.check("%autograd_guard").stdout == "The guard is off.\n"
    assert kernel.check("%autograd_guard on").stdout == "The guard is on.\n"
    engine = "type(torch.autograd.Variable._execution_engine).__name__"
    assert kernel.eval(engine) == "EngineProxy"
    assert kernel.check("import asyncio\nawait asyncio.sleep(0, 5)").value == "5"
    assert kernel.run("%autograd_guard maybe").error == "UsageError"
    kernel.check("%autograd_guard off")
    assert kernel.eval(f"({engine}, torch._C._len_torch_function_stack())") == ("_EngineBase", 0)


def test_stop_works_in_a_guarded_cell_that_awaits(kernel):
    kernel.check(f"device = 'cpu'\n{SET_UP}\nimport asyncio\n%autograd_guard on")
    result = kernel.run(
        "await asyncio.sleep(0)\nsecond(During.apply(first(x), ask_for_stop)).sum().backward()",
        on_message=interrupt_on(kernel, "press now"),
    )
    assert result.error == "KeyboardInterrupt"
    assert kernel.eval("state() == before")


@pytest.mark.parametrize("training", TRAININGS)
@pytest.mark.parametrize("devices", [["cpu"], ["cpu", "sim:0", "sim:1"]])
def test_a_short_soak(kernel, training, devices):
    landings = soak(kernel, training, devices, interrupts=24)
    assert landings["stops"] == 24


def test_a_terminal_gets_a_progress_line_and_ctrl_c(tmp_path):
    terminal = pexpect.spawn(
        sys.executable,
        ["-m", "IPython", "--simple-prompt", "--no-banner", "--ext=autograd_magic"],
        cwd=ROOT,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    terminal.sendline(
        "from tests.support.stopping import *; w = torch.ones((), requires_grad=True)"
    )
    terminal.sendline("%backward_trace During.apply(w * 2, until_stop_is_pending).backward()")
    terminal.expect("Pass 1: 0 of 3 nodes")
    terminal.sendintr()
    terminal.expect("Stopped at node 2 of 3")
    terminal.close(force=True)


@pytest.mark.parametrize(("ending", "status"), [("raise", -2), ("sys.exit(3)", 3)])
def test_a_script_exits_properly_straight_after_an_interrupt(tmp_path, ending, status):
    script = f"""
        import signal, sys, torch, autograd_magic as am
        from tests.support.stopping import During, stop_and_wait
        signal.signal(signal.SIGINT, signal.default_int_handler)
        a, b = am.simulate_devices()
        w = torch.ones(2, requires_grad=True)
        try:
            with am.record():
                left, right = During.apply(w.to(a).sin(), stop_and_wait), w.to(b).cos()
                (left.cpu() + right.cpu()).sum().backward()
        except KeyboardInterrupt:
            {ending}
    """
    assert run_script(tmp_path, script, check=False).returncode == status
