"""What a first user, or a lecturer, meets."""

import json
import re
from collections import Counter

import torch

import autograd_magic as am
from tests.render import models
from tests.support.kernel import PATIENCE, Kernel

STEP = "%%backward_trace\nx = torch.tensor({}, requires_grad=True)\n(x**2).backward()"


def readings():
    weight = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.SGD([weight], 0.1)
    with am.record(memory=True, values=True) as recording:
        weight.sqrt().sum().backward()
        optimizer.step()
    trace = recording.trace
    (finding,), (run,) = trace.findings, trace.passes
    objects = trace.findings, finding.location, trace.threads, trace.phases, trace.steps, run.nodes
    return [str(finding), *map(repr, (*objects, trace, run, am.compare(trace, trace)))]


def test_objects_read_well_and_the_same_on_each_run():
    first = readings()
    assert first == readings()
    assert not any(re.search(r"/|\d{4}|native_id|_ns", text) for text in first[1:]), first
    assert first[1].startswith("[<Finding error: nonfinite-grad at test_newcomers.py, line")
    assert first[3] == "[<Thread MainThread: main>]"


def test_a_tiny_graphs_text_has_its_values(kernel):
    first, second = (kernel.check(STEP.format(x)).displays[0]["text/plain"] for x in (3.0, 4.0))
    assert "  x: 6\n" in first and "  x: 8\n" in second
    drawn = STEP.replace("tensor({},", "randn((),")
    assert "  x: " not in kernel.check(drawn).displays[0]["text/plain"]
    seeded = drawn.replace("\n", "\ntorch.manual_seed(0)\n", 1)
    assert "  x: 3.082" in kernel.check(seeded).displays[0]["text/plain"]


def test_help(kernel):
    for cell in "%%backward_trace --help", "%%backward_trace -h\nran = 1", "%autograd_threads -h":
        assert "-o NAME" in kernel.check(cell).stdout
    assert not kernel.eval("'ran' in globals()")


def test_a_script_in_a_shell_points_to_run(kernel):
    shown = kernel.check("%%backward_trace\n!python -c pass").displays[0]["text/plain"]
    assert "%run train.py" in shown and "autograd-magic run" in shown


def test_a_compact_lesson_weighs_under_a_quarter():
    def weight(kernel, count):
        cells = (kernel.check(STEP.format(float(x))) for x in range(count))
        return sum(len(json.dumps(cell.displays)) for cell in cells)

    with Kernel() as kernel:
        kernel.check("%load_ext autograd_magic\nimport torch")
        usual = weight(kernel, 1)
        kernel.check("%config AutogradMagics.compact = True")
        assert weight(kernel, 20) < 20 * usual / 4
        assert weight(kernel, 1) > 0.9 * usual  # The cell that had the viewer has it again.


def test_a_restart_by_hand_is_no_crash(tmp_path):
    with Kernel() as kernel:
        kernel.check("%load_ext autograd_magic\nimport signal, threading")
        kernel.check(f"%config AutogradMagics.crash_folder = {str(tmp_path)!r}")
        stuck = (
            "signal.signal(2, signal.SIG_IGN); print('in', flush=True); threading.Event().wait()"
        )
        kernel.client.execute(f"%%backward_trace\n{stuck}")
        while kernel.client.get_iopub_msg(timeout=PATIENCE)["content"].get("text") != "in\n":
            pass
        assert list(tmp_path.glob("*.record"))
        kernel.manager.shutdown_kernel(restart=True)
    assert list(tmp_path.glob("*.record")) == []


def texts(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_pictures_name_their_boxes_and_their_finding():
    assert {"net.downs.0", "net.decs.3", "net.ups.1"} <= set(texts(models.unet().plot.graph()))
    assert "transformer.h.10" in texts(models.checkpointed_gpt().plot.graph())
    assert "SigmoidBackward0" not in texts(models.lstm(20).plot.graph())
    shown = texts(models.nan_in_block_7(passes=2).plot.graph())
    assert {"origin", "NaN"} <= set(shown) and shown[0].startswith("Pass 2")
    assert shown[1].startswith("Error [nonfinite-grad]")


def test_gradient_labels_keep_the_parts_that_differ():
    from transformers import BertConfig, BertModel

    sizes = {"hidden_size": 8, "num_attention_heads": 2, "intermediate_size": 8, "vocab_size": 9}
    bert = BertModel(BertConfig(**sizes))
    trace = models.traced(lambda: bert(torch.ones(1, 3).long())[1].sum().backward())
    labels = [x.get_text() for x in trace.plot.gradients().axes[0].get_xticklabels()]
    assert len(set(labels)) == len(labels) and all(x.endswith(("weight", "bias")) for x in labels)


def test_each_skip_of_a_pictured_unet_has_its_own_colour():
    arrows = [x for x in models.unet().plot.graph().axes[0].patches if hasattr(x, "get_arrowstyle")]
    assert sorted(Counter(x.get_edgecolor() for x in arrows).values())[:-1] == [1] * 4
