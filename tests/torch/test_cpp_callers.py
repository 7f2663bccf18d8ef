"""A real compiled extension that calls backward: wrongly, and with each fix that we suggest."""

import pytest

from autograd_magic._rules.gil import WITH_C_API, WITH_PYBIND11
from tests.support.kernel import interrupt_on
from tests.support.needs import need
from tools.prerequisites import COMPILER


def function_from(name, fix):
    """The fix's own `#include`, then its statements as the body of a function."""
    include, _, body = fix.partition("\n")
    return f"{include}\nvoid {name}(const at::Tensor& loss) {{{body}\n}}\n"


SOURCE = (
    "#include <ATen/core/Tensor.h>\n"
    "void holding_the_gil(const at::Tensor& loss) { loss.backward(); }\n"
    + function_from("with_c_api", WITH_C_API)
    + function_from("with_pybind11", WITH_PYBIND11)
    + "#include <torch/csrc/utils/pybind.h>\n"
)
FIXES = ["with_c_api", "with_pybind11"]


@pytest.fixture(scope="module")
def kernel(sim_kernel):
    """torch caches the build in the user's cache folder."""
    need(COMPILER)
    sim_kernel.check(f"""
import os
from pathlib import Path
from torch.utils.cpp_extension import load_inline
from tests.support.stopping import During, until_stop_is_pending
os.environ["PATH"] += os.pathsep + str(Path(sys.executable).parent)
caller = load_inline(
    "autograd_magic_test_caller", {SOURCE!r}, functions={["holding_the_gil", *FIXES]!r},
    no_implicit_headers=True, with_pytorch_error_handling=False, extra_cflags=["-O0"],
)""")
    return sim_kernel


STEP = """%%backward_trace -o trace
first, second = nn.Linear(2, 2).to({device!r}), nn.Linear(2, 1).to({device!r})
loss = second(During.apply(first(torch.ones(1, 2).to({device!r})), {action})).sum()
caller.{function}(loss)
"""


def test_holding_the_gil_gives_a_finding_with_both_fixes(kernel):
    result = kernel.run(STEP.format(device="cpu", action="int", function="holding_the_gil"))
    assert result.error == "RuntimeError" and "holding the GIL" in result.reply["evalue"]
    kind, line, fix = kernel.eval("[(f.kind, f.location.line, f.fix) for f in trace.findings]")[0]
    assert (kind, line) == ("gil-held", 4)
    assert WITH_C_API in fix and WITH_PYBIND11 in fix


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
@pytest.mark.parametrize("function", FIXES)
def test_each_fix_runs_and_appears_as_a_pass(kernel, function, device):
    kernel.check(STEP.format(device=device, action="int", function=function))
    kernel.check("(run,) = trace.passes\nfrom tests.support import oracles")
    assert kernel.eval("(run.status, run.thread.role, run.location.line)") == (
        "completed",
        "main",
        4,
    )
    assert kernel.eval("oracles.recorded(run) == oracles.walked(loss)")
    assert kernel.eval("all(node.duration_ns and node.location for node in run.nodes)")
    assert kernel.eval("(oracles.hooks_on(loss.grad_fn), trace.notices, trace.findings)") == (
        0,
        [],
        [],
    )


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
def test_it_can_be_interrupted(kernel, device):
    action = "lambda: (print('press now', flush=True), until_stop_is_pending())"
    result = kernel.run(
        STEP.format(device=device, action=action, function="with_pybind11"),
        on_message=interrupt_on(kernel, "press now"),
    )
    assert result.error == "KeyboardInterrupt", result.traceback
    assert result.reply["evalue"].startswith("Stopped at node 7 of 10")
    assert kernel.eval("(second.weight.grad, trace.passes[0].status)") == (None, "interrupted")


def test_a_failure_is_recorded(kernel):
    result = kernel.run(STEP.format(device="cpu", action="lambda: 1 / 0", function="with_c_api"))
    assert result.error == "ZeroDivisionError"
    kernel.check("(run,) = trace.passes")
    assert kernel.eval("(run.status, run.nodes[run.stopped_at].name)") == (
        "failed",
        "DuringBackward",
    )
