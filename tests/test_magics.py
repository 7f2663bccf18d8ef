"""Loading, reloading and unloading the extension, in a real kernel."""

import shutil

import pytest

from tests.support.kernel import ROOT, Kernel

LOAD, RELOAD, UNLOAD = (f"%{verb}_ext autograd_magic\n" for verb in ("load", "reload", "unload"))
# All that the extension or a guard sets, in the shell and in torch.
STATE = """
import signal
shell = get_ipython()
def state():
    manager = shell.magics_manager  # IPython loads its own magics as they are used.
    held = [*manager.magics["line"].values(), *manager.magics["cell"].values()]
    held += [*manager.registry.values(), *shell.configurables]
    return (
        [each for each in map(repr, held) if "Autograd" in each],
        repr(shell.events.callbacks),
        "showtraceback" in vars(shell),
        shell.CustomTB,
        signal.getsignal(signal.SIGINT),
        "torch" in sys.modules and torch.autograd.Variable._execution_engine,
    )
"""
STOPPED_PASS = """
import _thread
early, late = torch.ones(1, requires_grad=True), torch.ones(1, requires_grad=True)
hidden = early.sin().cos()
hidden.register_hook(lambda gradient: _thread.interrupt_main())
(hidden * late).sum().backward()
"""


@pytest.fixture(scope="module")
def bare_kernel():
    with Kernel() as running:
        running.check(f"import torch\n{STATE}")
        running.check("before = state()")
        yield running


@pytest.fixture
def kernel(bare_kernel):
    """Each test starts without the extension, and unloading it must leave nothing behind."""
    yield bare_kernel
    bare_kernel.check(f"{UNLOAD}shell.config.pop('AutogradMagics', None)")
    assert bare_kernel.eval("repr(state())") == bare_kernel.eval("repr(before)")


def stops_safely(kernel, first_lines=""):
    result = kernel.run(first_lines + STOPPED_PASS)
    assert result.error == "KeyboardInterrupt"
    return kernel.eval("late.grad is None")


def test_loading_imports_neither_torch_nor_matplotlib():
    with Kernel() as fresh:
        fresh.check(LOAD + RELOAD)
        assert fresh.eval("[*{'torch', 'matplotlib', 'ipywidgets'} & set(sys.modules)]") == []
        assert "MainThread" in fresh.check("%autograd_threads").text


@pytest.mark.parametrize(
    "again", [RELOAD, LOAD, "__import__('autograd_magic').load_ipython_extension(shell)\n"]
)
def test_loading_again_keeps_the_guard_on_even_in_that_cell(kernel, again):
    kernel.check(LOAD)
    assert not stops_safely(kernel)
    kernel.check("%autograd_guard on")
    assert stops_safely(kernel, again)
    assert kernel.check("%autograd_guard").stdout == "The guard is on.\n"
    assert stops_safely(kernel)


def test_unloading_says_that_the_guard_is_off(kernel):
    kernel.check(f"{LOAD}%autograd_guard on")
    assert kernel.check(UNLOAD).stdout == "The guard is now off.\n"
    assert kernel.run("%%backward_trace\n1").error == "UsageError"
    assert kernel.check(f"{LOAD}%autograd_guard").stdout == "The guard is off.\n"
    assert kernel.check(UNLOAD).stdout == ""


def test_unloading_inside_a_traced_cell_lets_it_finish(kernel):
    kernel.check(LOAD)
    step = "torch.ones(1, requires_grad=True).exp().backward()"
    assert "2 nodes" in kernel.check(f"%%backward_trace\n{UNLOAD}{step}").text


@pytest.mark.parametrize(
    "order", ["{set}{load}", "{load}{set}{reload}", "{load}{set}{unload}{load}"]
)
def test_a_lasting_default_outlives_the_extension(kernel, order):
    setting = "%config AutogradMagics.quiet = True\n"
    kernel.check(order.format(set=setting, load=LOAD, reload=RELOAD, unload=UNLOAD))
    assert kernel.check("%backward_trace 1").displays == []


def test_a_bad_default_fails_the_load_and_can_be_mended(kernel):
    result = kernel.run(f"%config AutogradMagics.mute = ['stale']\n{LOAD}")
    assert "stale" in result.reply["evalue"]
    kernel.check(f"%config AutogradMagics.mute = ['stale-grad']\n{LOAD}")


def test_the_guard_outlives_autoreload_of_our_own_code(tmp_path):
    copy = shutil.copytree(ROOT / "autograd_magic", tmp_path / "autograd_magic")
    with Kernel() as fresh:
        if not fresh.run("%load_ext autoreload").ok:
            pytest.skip("this IPython's autoreload does not run on this Python")
        fresh.check(f"sys.path.insert(0, {str(tmp_path)!r})\nimport torch\n%autoreload 2\n{STATE}")
        fresh.check("before = state()")
        fresh.check(f"{LOAD}%autograd_guard on")
        with (copy / "magics.py").open("a") as source:
            source.write("\nIS_EDITED = True\n")
        assert fresh.eval("sys.modules['autograd_magic.magics'].IS_EDITED")
        assert stops_safely(fresh)
        said = fresh.check(RELOAD).stdout
        assert stops_safely(fresh) != (said == "The guard is now off.\n")
        fresh.check(UNLOAD)
        assert fresh.eval("repr(state())") == fresh.eval("repr(before)")
