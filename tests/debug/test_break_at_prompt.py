"""What the prompt of `--break-at` shows, in a real kernel."""

import re

import pytest

TRAINER = """\
import threading, weakref
from torch.utils.checkpoint import checkpoint
class Trainer:
    def fit(self, device, steps=5):
        scale = 2
        def one_step(step, *rest, flag=True):
            outputs = (self.weight * scale - (3 - step)).abs().sqrt()
            loss = outputs.sum()
            loss.backward()
            return step
        self.weight = torch.zeros(2, device=device, requires_grad=True)
        for epoch_step in range(steps):
            one_step(epoch_step, 'more')
            self.done = epoch_step
def on_worker(function, *args):
    worker = threading.Thread(target=function, args=args)
    worker.start()
    worker.join()
step, scale, trainer = 999, 999, Trainer()
"""


class Dialogue:
    """Runs a cell, and keeps apart what each command printed."""

    def __init__(self, kernel, cell, *commands, what="nan"):
        # Output and prompts come over different channels, so only marks in the output order them.
        waiting = [line for command in commands for line in ("p '<>'", command)]
        self.result = kernel.run(
            f"%%backward_trace -o trace --quiet --break-at {what}\n{cell}",
            on_input=lambda prompt: waiting.pop(0) if waiting else "r",
        )
        assert not waiting, self.result.stdout + self.result.stderr + self.result.traceback
        text = re.sub(r"\x1b\[[0-9;]*m", "", self.result.stdout)
        self.opening, *replies = (part.strip("\n") for part in text.split("'<>'"))
        self.said = dict(zip(commands, replies, strict=True))


def arrows(text):
    return re.findall(r"^-+> *\d+ +(.*?)\s*$", text, re.MULTILINE)


def functions(text):
    return re.findall(r"\(\d+\)(\S+)\(\)", text)


@pytest.fixture(params=["cpu", "sim:0"])
def place(request):
    """A kernel and a device."""
    kernel = request.getfixturevalue("kernel" if request.param == "cpu" else "sim_kernel")
    kernel.check(f"{TRAINER}device = {request.param!r}")
    return kernel


@pytest.mark.parametrize("call", ["trainer.fit(device)", "on_worker(trainer.fit, device)"])
def test_the_prompt_stands_in_the_code_that_called_backward(place, call):
    inner = "p [step + scale for _ in range(1)], (lambda: step)()"
    commands = ("p step, scale", inner, "p globals()['step']", "args")
    talk = Dialogue(place, call, *commands, "l", "ll", "w", "u", "p epoch_step, step", "d")
    assert talk.result.ok and talk.result.stderr == ""
    assert talk.opening.startswith("NaN or Inf came out of node 2 of 6 (`SqrtBackward0`, In[")
    assert [talk.said[command] for command in commands] == [
        "(3, 2)",
        "([5], 3)",
        "999",
        "step = 3\nflag = True\nrest = ('more',)",
    ]
    for text in (talk.opening, talk.said["l"], talk.said["ll"], talk.said["d"]):
        assert arrows(text) == ["loss.backward()"]
    lines = talk.said["ll"].strip().splitlines()
    assert "def one_step" in lines[0] and "return step" in lines[-1]
    stack = [name for name in functions(talk.said["w"]) if not name.startswith("<")]
    assert stack == ["fit", "one_step", "backward", "backward", "_engine_run_backward"]
    assert len(functions(talk.said["w"])) == len(stack) + ("worker" not in call)
    assert arrows(talk.said["u"]) == ["one_step(epoch_step, 'more')"]
    assert talk.said["p epoch_step, step"] == "(3, 999)"


def test_a_name_that_means_two_things_has_both_at_hand(place):
    place.check("saved = 'mine'")
    look = "p outputs.grad_fn.name(), outputs_[0].tolist(), list(saved), saved_"
    talk = Dialogue(place, "trainer.fit(device)", look)
    place.check("del saved")
    assert "outputs_, " in talk.opening and "(your own `saved` is `saved_`)" in talk.opening
    assert talk.said[look].startswith("('SqrtBackward0', [inf, inf], [")
    assert talk.said[look].endswith("'mine')")


def test_a_nested_pass_has_the_whole_stack(place):
    cell = (
        "def train(step):\n    x = torch.zeros(2, device=device, requires_grad=True)\n"
        "    checkpoint(torch.sqrt, x * 1, use_reentrant=True).sum().backward()\ntrain(3)"
    )
    talk = Dialogue(place, cell, "p step", "w")
    assert talk.said["p step"] == "3"
    assert functions(talk.said["w"]).count("_engine_run_backward") == 2


def test_a_librarys_trainer_is_below_the_users_frame(kernel, tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "def fit(loss):\n    step = 3\n    loss.backward()\n"
    (tmp_path / "site-packages" / "fitting.py").write_text(library)
    kernel.check(f"sys.path.append({str(tmp_path / 'site-packages')!r}); import fitting; step = 9")
    cell = "fitting.fit(torch.zeros((), requires_grad=True).sqrt())"
    talk = Dialogue(kernel, cell, "p step", "d", "p step, node.name()", "u", what="Sqrt")
    assert (arrows(talk.opening), talk.said["p step"]) == ([cell], "9")
    assert arrows(talk.said["d"]) == ["loss.backward()"]
    assert talk.said["p step, node.name()"] == "(3, 'SqrtBackward0')"
    assert kernel.eval("[n for n in (*vars(fitting), *globals()) if n.startswith('__pdb')]") == []


def test_a_line_magic_in_a_function_has_that_functions_callers(kernel):
    kernel.check(
        "def inner(w):\n    %backward_trace --quiet --break-at Sin w.sin().backward()\n"
        "def outer(secret):\n    inner(torch.ones((), requires_grad=True))"
    )
    answers = ["u", "u", "p secret + 1", "c"]
    result = kernel.check("outer(4241)", on_input=lambda prompt: answers.pop(0))
    assert "4242" in result.stdout


def test_looking_changes_nothing(kernel):
    cell = """\
import gc, weakref
def train():
    step, held = 3, torch.ones(2, requires_grad=True)
    gone = weakref.ref(held)
    held.sin().sum().backward()
    del held
    return step, gone() is None, sys.gettrace()
gc.disable()
try:
    returned = train()
finally:
    gc.enable()"""
    refused = ("until", "j 3", "b train", "debug 1")
    commands = ("held", "!step = 4", "w", "p [held for _ in 'a']", "display held", "u", *refused)
    talk = Dialogue(kernel, cell, *commands, what="Sin")
    assert all("moves by nodes" in talk.said[command] for command in refused)
    assert "only the prompt's copy" in talk.said["!step = 4"]
    assert kernel.eval("returned") == (3, True, None)
    assert "Could not" not in kernel.eval("str(trace.notices)")


def test_a_nan_from_the_forward_is_blamed_on_its_op_and_survives_q(place):
    cell = """\
w = torch.ones(2, device=device, requires_grad=True)
for step in range(5):
    logs = (w * (2.5 - step)).log()
    logs.sum().backward()"""
    talk = Dialogue(place, cell, "p step, location.line, finding.kind", "q")
    assert talk.opening.startswith("NaN or Inf came from the forward pass (line 4)")
    assert "`log` made NaN" in talk.opening and arrows(talk.opening) == ["logs.sum().backward()"]
    assert talk.said["p step, location.line, finding.kind"] == "(3, 4, 'nonfinite-forward')"
    assert talk.result.error == "KeyboardInterrupt"
    found = place.eval("[(f.kind, f.location.line) for f in trace.findings]")
    assert (found, place.eval("w.grad.tolist()")) == ([("nonfinite-forward", 4)], [3, 3])


def test_q_on_a_worker_stops_the_cell_too(place):
    talk = Dialogue(place, "on_worker(trainer.fit, device)\nthreading.Event().wait()", "q")
    assert talk.result.error == "KeyboardInterrupt"
    assert place.eval("(trainer.done, trainer.weight.grad.isfinite().all().item())") == (2, True)
    assert place.eval("[f.kind for f in trace.findings]") == ["nonfinite-grad"]


def test_light_does_not_blind_it(kernel):
    cell = "torch.zeros(2, requires_grad=True).log().sum().backward()"
    assert "`log` made Inf" in Dialogue(kernel, cell, what="nan --light").opening


@pytest.mark.parametrize(
    ("cell", "words"),
    [
        ("torch.zeros(2, requires_grad=True).relu().sqrt().sum().backward()", "no NaN or infinity"),
        ("torch.multinomial(torch.zeros(2) / 0, 1)", "See the findings"),
    ],
)
def test_it_says_why_it_did_not_pause(kernel, cell, words):
    assert words in Dialogue(kernel, cell).result.stderr
