"""A lecturer's notebook, outside this repository, under plain `pytest --nbval`."""

import re
import subprocess
import sys
from xml.etree import ElementTree

import nbformat
from nbclient import NotebookClient

SETUP = "%load_ext autograd_magic\nimport time, torch\nx = torch.ones(3, requires_grad=True)"
STEP = "%%backward_trace -o trace\nx.grad = None\n(x * 2).tanh().sum().backward()"
FAULT = "%%backward_trace\nx.grad = None\n(x - 1).sqrt().sum().backward()"
EARLIER = "\n\ndef loss():\n    return x.exp().sum()"
STOPPED = """%%backward_trace --timeout 2
y = x
for _ in range(1000):
    y = y * 1
    y.register_hook(lambda gradient: time.sleep(0.1))
y.sum().backward()"""

STEADY = [
    SETUP,
    STEP,
    "trace",
    "trace.plot.timeline()",
    "trace.widget()",
    FAULT,
    EARLIER,
    "%%autograd_threads\nx.grad = None\nloss().backward()",
    "%autograd_threads",
    "x.grad = None\nif True:\n    %backward_trace x.cos().sum().backward()",
    STOPPED,
]
CHANGED = {STEP: ("tanh", "sin"), FAULT: ("x - 1", "x - 0"), "print(1)": ("1", "2")}


def outcome(cell):
    if (problem := cell.find("*")) is None:
        return "passed"
    mismatch = re.search(r"mismatch '.+?'", problem.text)
    return mismatch[0] if mismatch else problem.text


def test_times_never_fail_while_a_changed_graph_or_finding_does(tmp_path):
    cells = [nbformat.v4.new_code_cell(code) for code in ["pass", *STEADY, *CHANGED]]
    cells[1 + STEADY.index(STOPPED)].metadata.tags = ["raises-exception"]
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells)).execute()
    del notebook.cells[0]  # So that every execution count differs when nbval runs it.
    for cell in notebook.cells[len(STEADY) :]:
        cell.source = cell.source.replace(*CHANGED[cell.source])
    nbformat.write(notebook, tmp_path / "lesson.ipynb")

    # What pytest prints depends on where it runs, so its XML report is read instead.
    command = [sys.executable, "-m", "pytest", "--nbval", "--junitxml=report.xml", "lesson.ipynb"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    results = ElementTree.parse(tmp_path / "report.xml").iter("testcase")
    assert [outcome(cell) for cell in results] == ["passed"] * len(STEADY) + [
        "mismatch 'text/plain'",
        "mismatch 'text/plain'",
        "mismatch 'stdout'",
    ], run.stdout[-6000:]
