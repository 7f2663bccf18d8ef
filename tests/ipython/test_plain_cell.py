"""A traced cell behaves like a plain one, in a real kernel."""

import re
import sys

import pexpect
import pytest
from IPython.core.inputtransformer2 import TransformerManager

from tests.support.kernel import PATIENCE, ROOT
from tests.support.process import run_script

STEP = "w = torch.ones((), requires_grad=True)\nw.exp().backward()"
ROOT_LINE = "(lambda at: (at.line, at.text))(trace.passes[0].nodes[0].location)"
# On Python 3.12 and later, IPython 7 cannot assign from `!`.
SHELL = "!" if "getoutput" in TransformerManager().transform_cell("a = !b") else "%sx "


def unnamed(traceback):
    """Without what names the cell: its count, or in IPython 7 its file."""
    return re.sub(r"In ?\[\d+\]|ipykernel_\d+/\d+\.py|<cell line: \d+>|<module>", "", traceback)


def test_the_code_runs_once_and_assignments_last(kernel):
    kernel.check("runs = []")
    result = kernel.check(f"%%backward_trace\nruns.append(1)\n{STEP}\nlen(runs) + 41")
    assert result.value == "42"
    assert kernel.eval("(runs, _, w.grad is not None)") == ([1], 42, True)
    assert len(result.displays) == 1


@pytest.mark.parametrize("last", ["42;", "42 ; # hidden", "x = 42", "if True:\n    42", "# only"])
def test_what_a_plain_cell_does_not_display(kernel, last):
    assert kernel.check(f"%%backward_trace --quiet\n{last}").value is None


@pytest.mark.parametrize(
    ("setting", "shown"), [("all", ["1", "2"]), ("none", []), ("last_expr_or_assign", ["3"])]
)
def test_the_shells_display_setting_is_followed(kernel, setting, shown):
    kernel.check(f"get_ipython().ast_node_interactivity = {setting!r}")
    result = kernel.run("%%backward_trace --quiet\n1\n2\nx = 3")
    kernel.check("get_ipython().ast_node_interactivity = 'last_expr'")
    assert [c["data"]["text/plain"] for c in result.contents("execute_result")] == shown


def test_braces_and_dollars_are_left_alone(kernel):
    assert kernel.check("x = 1\n%backward_trace --quiet '{x} $x'").value == "'{x} $x'"
    assert kernel.check("%%backward_trace --quiet\n'{x} $x'").value == "'{x} $x'"


def test_shell_lines_and_line_magics_nest(kernel):
    cell = "%%backward_trace -o trace --quiet\nw = torch.ones(1, requires_grad=True)\n!echo hi\n"
    result = kernel.check(cell + "%time w.sin().backward()")
    assert "hi" in result.stdout and "Wall time" in result.stdout
    assert kernel.eval(ROOT_LINE) == (4, "%time w.sin().backward()")


@pytest.mark.parametrize(
    "heading",
    [
        "%%backward_trace -o trace --quiet",
        "%%backward_trace -o trace --quiet\n\n",
        "\n%%backward_trace -o trace --quiet  # why not",
        "%%backward_trace -o trace --quiet\n%%time",
        "%%time\n%%backward_trace -o trace --quiet",
        "%%backward_trace -o trace --quiet\n%%capture",
        "%%capture\n%%backward_trace -o trace --quiet",
    ],
)
def test_lines_are_numbered_as_in_the_editor(kernel, heading):
    cell = f"{heading}\n{STEP}\n"
    kernel.check("trace = None")
    kernel.check(cell)
    assert kernel.eval(ROOT_LINE) == (len(cell.splitlines()), "w.exp().backward()")


@pytest.mark.parametrize("heading", ["", "\n\n", "%%backward_trace --quiet\n", "%%capture\n"])
def test_a_function_from_an_earlier_cell_keeps_its_own_line(kernel, heading):
    defined = kernel.check(f"{heading}def loss_of(w):\n    return w.cos()")
    kernel.check(
        "%%backward_trace -o trace --quiet\nloss_of(torch.ones(1).requires_grad_()).backward()"
    )
    assert kernel.eval(ROOT_LINE) == (heading.count("\n") + 2, "return w.cos()")
    assert kernel.eval("trace.passes[0].nodes[0].location.cell") == defined.reply["execution_count"]


def test_a_cell_that_is_run_again_has_its_new_count(kernel):
    for _ in range(2):
        count = kernel.check("def loss_of(w):\n    return w.sinh()\n\n").reply["execution_count"]
        kernel.check(
            "with am.record() as recording:\n    loss_of(torch.ones(1).requires_grad_()).backward()"
        )
        kernel.check("(run,) = recording.trace.passes")
        places = kernel.eval("[str(run.nodes[0].location), str(run.location)]")
        assert places == [f"In[{count}], line 2", f"In[{count + 1}], line 2"]


@pytest.mark.parametrize("heading", ["", "\n", "%%backward_trace\n", "%%backward_trace\n%%time\n"])
def test_escapes_continued_with_a_backslash_keep_later_lines_right(kernel, heading):
    cell = (
        f"{heading}!echo a \\\n  b \\\n  c\nn = 1 + \\\n  2\nsaid = {SHELL}echo d \\\n  e\n"
        "def loss_of(w):\n    return w.exp()\n!echo f \\\n  g\n"
        "loss_of(torch.ones((), requires_grad=True)).backward()"
    )
    if heading.startswith("%%"):
        kernel.check(cell.replace("_trace", "_trace -o trace"))
    else:
        kernel.check(cell)
        kernel.check(f"%%backward_trace -o trace\n{cell.splitlines()[-1]}")
    assert kernel.eval(ROOT_LINE) == (heading.count("\n") + 9, "return w.exp()")


def test_a_traceback_after_a_continued_escape_has_the_editors_line(kernel):
    result = kernel.run("%%backward_trace\n!echo a \\\n  b\n1 / 0")
    assert "-> 4 1 / 0" in result.traceback and "a" in result.stdout


def test_a_comprehension_in_the_line_form_sees_local_variables(kernel):
    kernel.check(
        "scale = 100\ndef step(w, scale):\n"
        "    %backward_trace --quiet sum(w * scale for _ in range(2)).backward()\n"
        "    return w.grad.item()"
    )
    assert kernel.eval("(step(torch.ones((), requires_grad=True), 3), scale)") == (6, 100)


def test_the_line_form_sees_local_variables_and_knows_its_line(kernel):
    kernel.check(
        "def step():\n    own = torch.ones(1, requires_grad=True)\n"
        "    %backward_trace -o trace --quiet own.tan().backward()\nstep()"
    )
    assert kernel.eval(ROOT_LINE)[0] == 3
    assert kernel.eval("trace.passes[0].nodes[1].parameter") == "own"


def test_an_exception_fails_the_cell_and_leaves_the_partial_trace(kernel):
    body = f"{STEP}\ntorch.nn.functional.cross_entropy(w, w)"
    plain, result = (
        kernel.run(f"# a line\n{body}"),
        kernel.run(f"%%backward_trace -o trace\n{body}"),
    )
    assert (result.error, result.reply["evalue"]) == (plain.error, plain.reply["evalue"])
    assert result.traceback.partition("-> 4")[2] == plain.traceback.partition("-> 4")[2] != ""
    assert "autograd_magic" not in result.traceback and "run_cell_magic" not in result.traceback
    assert len(result.displays) == 1
    assert kernel.eval("[run.status for run in trace.passes]") == ["completed"]
    assert kernel.eval("'showtraceback' in vars(get_ipython())") is False


def test_a_shell_that_overrides_run_cell_magic_adds_nothing_to_a_traceback(kernel):
    """Colab's does."""
    kernel.check(
        "Plain = type(get_ipython())\nclass Shell(Plain):\n"
        "    def run_cell_magic(self, *args):\n        return super().run_cell_magic(*args)\n"
        "get_ipython().__class__ = Shell"
    )
    result = kernel.run("%%backward_trace\n1 / 0")
    kernel.check("get_ipython().__class__ = Plain")
    assert "-> 2 1 / 0" in result.traceback and "run_cell_magic" not in result.traceback


@pytest.mark.parametrize("guard", ["off", "on"])
def test_a_custom_exception_handler_gets_a_plain_cells_traceback(kernel, guard):
    """Colab has one for ImportError."""
    kernel.check(
        "import traceback\n"
        "def handler(shell, kind, error, tb, tb_offset=None):\n"
        "    print([line for _, line in traceback.walk_tb(tb.tb_next)])\n"
        "get_ipython().set_custom_exc((ImportError,), handler)\n"
        f"installed = get_ipython().CustomTB\n%autograd_guard {guard}"
    )
    result = kernel.run("%%backward_trace --quiet\nx = 1\nimport not_a_module")
    kernel.check("%autograd_guard off")
    is_restored = kernel.eval("get_ipython().CustomTB is installed")
    kernel.check("get_ipython().set_custom_exc((), None)")
    assert (result.stdout, is_restored) == ("[3]\n", True)


def test_a_syntax_error_names_the_editors_line_and_runs_nothing(kernel):
    result = kernel.run("%%backward_trace\nprint('ran')\nx = )")
    assert (result.error, result.stdout) == ("SyntaxError", "")
    plain = kernel.run("# a line\nprint('ran')\nx = )")
    assert "line 3" in result.traceback
    assert unnamed(result.traceback) == unnamed(plain.traceback)


def test_top_level_await_is_refused_before_anything_runs(kernel):
    result = kernel.run("%%backward_trace\nimport asyncio; print('ran')\nawait asyncio.sleep(0)")
    assert (result.error, result.stdout) == ("UsageError", "")
    assert "record()" in result.stderr


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("--ligth", "--ligth"),
        ("-o", "-o"),
        ("-o 2x", "2x"),
        ("extra", "extra"),
        ("--save step.txt", "step.txt"),
        ("--save nowhere/step.json", "nowhere"),
        ("--mute stale", "stale"),
    ],
)
def test_a_bad_option_is_named_before_anything_runs(kernel, options, named):
    result = kernel.run(f"%%backward_trace {options}\nprint('ran')")
    assert (result.error, result.stdout) == ("UsageError", "")
    assert named in result.stderr


def test_save_and_lasting_defaults(kernel, tmp_path):
    path = tmp_path / "my step.json.gz"
    kernel.check("%config AutogradMagics.light = True")
    result = kernel.check(f'%%backward_trace --quiet --save "{path}"\n{STEP}')
    kernel.check("%config AutogradMagics.light = False")
    assert result.displays == []
    assert kernel.eval(f"am.load({str(path)!r}).light") is True


def test_a_cell_without_backward_says_so(kernel):
    assert "no backward" in kernel.check("%%backward_trace\nx = 1").text.lower()


def test_the_help_page_lists_the_options(kernel):
    (page,) = kernel.check("%%backward_trace?").reply["payload"]
    assert all(option in page["data"]["text/plain"] for option in ("-o NAME", "--light", "--save"))


def test_the_help_has_no_colours_where_python_would_add_them(tmp_path):
    source = (
        "from autograd_magic.magics import AutogradMagics as M; print(M.backward_trace.__doc__)"
    )
    printed = run_script(tmp_path, source, env={"FORCE_COLOR": "1"}).stdout
    assert "--light" in printed and "\x1b" not in printed


def test_terminal_ipython_gets_text(tmp_path):
    terminal = pexpect.spawn(
        sys.executable,
        ["-m", "IPython", "--simple-prompt", "--no-banner", f"--ipython-dir={tmp_path}"],
        cwd=ROOT,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    for line in (
        "%load_ext autograd_magic",
        "import torch; w = torch.ones(1, requires_grad=True)",
        "%backward_trace (w * 2).exp().backward()",
    ):
        terminal.expect(r"In \[\d+\]")
        terminal.sendline(line)
    terminal.expect(r"In \[\d+\]")
    assert "3 nodes" in terminal.before
    terminal.sendline("exit")
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert terminal.exitstatus == 0
