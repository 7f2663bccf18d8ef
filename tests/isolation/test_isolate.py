import os
import signal

import psutil
import pytest

from tests.support.crashing import DEFINITIONS, FORWARD_LINE, SEGFAULT
from tests.support.kernel import PRELUDE, Kernel, interrupt_on
from tests.support.stopping import wait_until

ISOLATED = "%%backward_trace --isolate -o trace\n"
STEP = "net(torch.ones(4, 3)).sum().backward()"
# It holds the GIL, as the worst native code would.
STUCK = "die = lambda: (print('stuck', os.getpid(), flush=True), ctypes.PyDLL(None).sleep(500))"


@pytest.fixture(autouse=True)
def model(kernel):
    kernel.check(DEFINITIONS)


def children(kernel):
    return psutil.Process(kernel.manager.provisioner.pid).children()


def test_a_cell_runs_on_copies_with_the_same_results(kernel):
    kernel.check(
        f"die = int\n{STEP}\noptimizer = torch.optim.SGD(net.parameters(), lr=1)\n"
        "def scaled():\n    return net(torch.randn(4, 3)).sum() * scale\n"
        "scale, log = 0, open(os.devnull)\ntorch.manual_seed(3)\nbias = net[2].bias.item()"
    )
    body = (
        "scale = 2\nlog = []\nloss = scaled()\nloss.backward()\noptimizer.step()\n"
        "print('größe', loss.item())\ndisplay('shown')\n!echo escaped\nnet[2].bias.item()"
    )
    isolated = kernel.check(ISOLATED + body)
    assert kernel.eval("(scale, net[2].bias.item() == bias, net[2].bias.grad.item())") == (
        0,
        True,
        4,
    )
    node = "[(n.module, n.location.line) for n in trace.passes[0].nodes if n.name == 'DieBackward']"
    assert kernel.eval(node) == [("net.1", FORWARD_LINE)]
    assert kernel.eval("trace.passes[0].location.line") == 5
    plain = kernel.check(body)
    assert (isolated.stdout.split(), isolated.value) == (plain.stdout.split(), plain.value)
    assert isolated.displays[0] == plain.displays[0]


def test_an_exception_comes_back_with_its_type_and_lines(kernel):
    kernel.check("class Mine(ValueError):\n    pass\ndef die():\n    raise Mine('no')")
    result = kernel.run(ISOLATED + STEP)
    assert (result.error, result.reply["evalue"]) == ("Mine", "no")
    assert "-> 2 " in result.traceback and "raise Mine" in result.traceback
    assert "autograd_magic" not in result.traceback
    assert kernel.eval("trace.passes[0].status") == "failed"


def test_a_crash_fails_the_cell_and_names_the_layer(kernel):
    kernel.check(SEGFAULT)
    result = kernel.run(ISOLATED + STEP)
    assert result.error == "ChildProcessError"
    assert "SIGSEGV" in result.text and "DieBackward" in result.text
    kernel.check("(run,), (finding,) = trace.passes, trace.findings")
    assert kernel.eval("(run.status, len(run.nodes), run.nodes[run.stopped_at].module)") == (
        "crashed",
        10,
        "net.1",
    )
    assert kernel.eval("(finding.kind, finding.location.line)") == ("native-crash", FORWARD_LINE)
    assert kernel.eval("[at.text for at in finding.related.values()]") == [SEGFAULT]


def test_stop_kills_the_child_inside_a_kernel(kernel):
    kernel.check(STUCK)
    result = kernel.run(ISOLATED + STEP, on_message=interrupt_on(kernel, "stuck"))
    assert result.error == "KeyboardInterrupt"
    assert "in DieBackward (net.1" in result.reply["evalue"]
    assert kernel.eval("trace.passes[0].status") == "interrupted"
    assert children(kernel) == []


def test_a_timeout_kills_the_child(kernel):
    kernel.check(STUCK)
    assert kernel.run(f"%%backward_trace --isolate --timeout 0.5\n{STEP}").error == "TimeoutError"
    assert children(kernel) == []


@pytest.mark.parametrize("value", ["__import__('threading').Lock()", "net[0](torch.ones(3)).sum()"])
def test_a_variable_that_cannot_be_copied_is_named(kernel, value):
    kernel.check(f"awkward = {value}")
    result = kernel.run(f"{ISOLATED}print(net, awkward)")
    assert result.error == "UsageError"
    assert "`awkward`" in result.stderr and "`net`" not in result.stderr


def test_no_child_outlives_its_kernel():
    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with Kernel() as doomed:
        doomed.check(f"{PRELUDE}{DEFINITIONS}{STUCK}")
        doomed.client.execute(ISOLATED + STEP)
        while "stuck" not in doomed.client.get_iopub_msg(timeout=300)["content"].get("text", ""):
            pass
        (child,) = children(doomed)
        os.kill(doomed.manager.provisioner.pid, signal.SIGKILL)
        wait_until(lambda: is_gone(child))


def test_what_a_copy_loses_is_said_and_flags_are_kept(kernel):
    kernel.check("box = __import__('types').SimpleNamespace(hidden=net[0](torch.ones(3)))")
    kernel.check("torch.backends.mkldnn.enabled = False")
    result = kernel.check(f"{ISOLATED}box.hidden.sum().backward()\ntorch.backends.mkldnn.enabled")
    kernel.check("torch.backends.mkldnn.enabled = True")
    assert "could not copy the graph behind a tensor of shape [5]" in result.stderr
    assert result.value == "False"


@pytest.mark.parametrize(
    "optimizer",
    ["torch.optim.LBFGS(fit.parameters())", "Scaled(fit.parameters(), factor=3)"],
)
def test_an_optimizer_keeps_its_attributes_and_its_scheduler(kernel, optimizer):
    kernel.check(
        "class Scaled(torch.optim.SGD):\n    def __init__(self, params, factor):\n"
        "        super().__init__(params, lr=0.01)\n        self.factor = factor\n"
        "    def step(self, closure):\n        return super().step(closure) * self.factor\n"
        f"fit = nn.Linear(3, 1)\noptimizer = {optimizer}\n"
        "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)\n"
        "def closure():\n    optimizer.zero_grad()\n"
        "    (loss := fit(torch.ones(3)).square().sum()).backward()\n    return loss"
    )
    body = "optimizer.step(closure)\nscheduler.step()\nfit.bias.item(), scheduler.get_last_lr()"
    isolated = kernel.check(ISOLATED + body)
    assert kernel.eval("'optimizer' in [phase.kind for phase in trace.phases]")
    assert (isolated.value, isolated.stderr) == (kernel.check(body).value, "")


def test_a_scheduler_that_steps_too_early_still_warns_in_the_child(kernel):
    kernel.check(
        "optimizer = torch.optim.SGD(net.parameters())\n"
        "optimizer.register_step_pre_hook(lambda *_: None)\n"
        "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 1)"
    )
    said = kernel.check(f"{ISOLATED}scheduler.step()").stderr
    assert "before `optimizer.step()`" in said and "the hooks of an optimizer" in said


@pytest.mark.parametrize(
    ("setting", "reading"),
    [
        (
            "torch.set_float32_matmul_precision('medium'); torch.backends.cudnn.allow_tf32 = False",
            "torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32",
        ),
        (
            "torch.backends.cuda.matmul.fp32_precision = 'tf32'\n"
            "torch.backends.cudnn.conv.fp32_precision = 'ieee'",
            "torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision",
        ),
    ],
)
def test_the_child_computes_at_the_kernels_precision(setting, reading):
    with Kernel() as fresh:
        default = fresh.check(PRELUDE + reading).value
        chosen = fresh.check(f"{setting}\n{reading}").value
        assert fresh.check(ISOLATED + reading).value == chosen != default
