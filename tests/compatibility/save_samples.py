"""Saves traces, what they read as, and a notebook, with the installed release.

Run it once for each release, in this folder: `python - samples/NAME < save_samples.py`. Read from
standard input, it has no path that a trace could hold.
"""

import gzip
import json
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from nbclient import NotebookClient
from readings import reading
from traitlets.config import Config

import autograd_magic as am

SETUP = """\
%load_ext autograd_magic
import ctypes, signal, threading, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
import autograd_magic as am
first, second = am.simulate_devices()
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
w = torch.tensor([0.0, 1.0, 4.0], requires_grad=True)

class Die(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        ctypes.string_at(0)"""
STEP = """\
with torch.profiler.record_function("größe"):
    loss = model(torch.ones(2, 3)).square().mean()
loss.backward()
optimizer.step()"""
NAN = "(w.sqrt() * w).sum().backward()"
DEVICES = """\
worker = threading.Thread(target=lambda: w.cos().sum().backward(), name="worker")
worker.start()
worker.join()
hidden = checkpoint(lambda x: x.to(second).exp(), w.to(first).sin(), use_reentrant=True)
hidden.sum().backward()"""

# File name: options, the cell, and the exception that it ends with.
TRACES = {
    "step.json": ("", STEP, None),
    "light.json.gz": ("--light", STEP, None),
    "nan.json": ("", NAN, None),
    "second-order.json.gz": (
        "",
        "(slope,) = torch.autograd.grad((w**3).sum(), w, create_graph=True)\n"
        "(slope * model[0].weight).sum().backward(inputs=[w], retain_graph=True)",
        None,
    ),
    "devices.json": ("", DEVICES, None),
    "failed.json": ("", "y = w.exp()\ny += 1\ny.sum().backward()", RuntimeError),
    "interrupted.json.gz": (
        "",
        "y = w.sin().cos()\ny.register_hook(lambda _: signal.raise_signal(signal.SIGINT))\n"
        "y.sum().backward()",
        KeyboardInterrupt,
    ),
    "crashed.json.gz": ("--isolate", "Die.apply(w * 2).sum().backward()", ChildProcessError),
    "long-loop.json.gz": ("", "for _ in range(230):\n    w.sum().backward()", None),
}


def save_traces(folder):
    # Not a kernel, which would name each cell by a temporary file.
    shell = InteractiveShell.instance(config=Config({"HistoryManager": {"enabled": False}}))
    shell.run_cell(SETUP, store_history=True).raise_error()
    readings = {}
    for name, (options, cell, error) in TRACES.items():
        shell.run_cell("optimizer.zero_grad(); w.grad = None", store_history=True)
        code = f"%%backward_trace -o trace --quiet {options}\n{cell}"
        raised = shell.run_cell(code, store_history=True).error_in_exec
        assert isinstance(raised, error or type(None)), raised
        shell.user_ns["trace"].save(folder / name)
        readings[name] = reading(am.load(folder / name))
    (folder / "readings.gz").write_bytes(gzip.compress(json.dumps(readings).encode(), mtime=0))


def save_notebook(folder):
    cells = [
        SETUP,
        f"%%backward_trace\n{STEP}\n{NAN}",
        f"%%autograd_threads\nw.grad = None\n{DEVICES}",
        "%autograd_threads",
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = nbformat.v4.new_notebook(
        cells=list(map(nbformat.v4.new_code_cell, cells)), metadata={"kernelspec": kernel}
    )
    NotebookClient(notebook, record_timing=False).execute()
    nbformat.write(notebook, folder / "notebook.ipynb")


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.mkdir(parents=True)
    with tempfile.TemporaryDirectory() as os.environ["IPYTHONDIR"]:
        save_notebook(target)
        save_traces(target)
