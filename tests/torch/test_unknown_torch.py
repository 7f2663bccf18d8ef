"""A torch that passes more than we know of, or lacks a private name that we use."""

import ast
import json
import re
from pathlib import Path

import pytest
import torch
from torch import nn

import autograd_magic as am
from tests.support.capabilities import unexpected
from tests.support.oracles import bits, traced
from tests.support.process import run_script
from tools.torch_fence import torchs_attributes

PACKAGE = Path(am.__file__).parent
FENCE = PACKAGE / "_torch" / "private.py"


def test_arguments_that_we_do_not_know_reach_the_engine(monkeypatch):
    class NewerEngine:
        def run_backward(self, *args, newer=None, **kwargs):
            received.append(newer)
            return engine.run_backward(*args, **kwargs)

    received, engine = [], torch.autograd.Variable._execution_engine
    monkeypatch.setattr(torch.autograd.Variable, "_execution_engine", NewerEngine())
    w = torch.ones((), requires_grad=True)
    trace = traced(
        lambda: torch.autograd.Variable._execution_engine.run_backward(
            (w * 3,), (torch.ones(()),), False, False, (), True, True, newer="keyword"
        )
    )
    assert (received, w.grad, unexpected(trace.notices)) == (["keyword"], 3, [])
    assert [node.ran for node in trace.passes[0].nodes] == [True, True]


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_transformer_whose_code_is_warm_keeps_its_fused_kernels():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 5, 8)
    padding = torch.arange(5) >= torch.tensor([[3], [5]])
    with torch.no_grad():
        plain = [bits(model(x, src_key_padding_mask=padding)) for _ in range(50)]
        with am.record():
            assert [bits(model(x, src_key_padding_mask=padding)) for _ in range(50)] == plain


WITHOUT_EACH_NAME = """
import importlib.machinery, json, os, re, signal, sys, types
import numpy, psutil, torch
from torch import nn
from torch.utils.checkpoint import checkpoint
import autograd_magic._render.text, autograd_magic._model.evidence.history  # They need no torch.

def step(action=lambda: None):
    torch.manual_seed(0)
    net.zero_grad()
    hidden = net[0](torch.randn(2, 3))
    hidden.register_hook(lambda _: action())
    checkpoint(net[1], hidden, use_reentrant=True).square().sum().backward()
    return [p.grad.tolist() for p in net.parameters()]

class Without(types.ModuleType):
    '''Hides a name from us alone, as if torch's own code had moved on to another.'''

    def __init__(self, owner, path):
        super().__init__('torch')
        vars(self).update(_owner_=owner, _path_=path)

    def __getattr__(self, name):
        if [name] == self._path_:
            raise AttributeError(name)
        value = getattr(self._owner_, name)
        return Without(value, self._path_[1:]) if name == self._path_[0] else value

def hide_name(path):
    import autograd_magic._torch
    sys.modules["torch"] = Without(torch, path.split("."))
    import autograd_magic._torch.private
    sys.modules["torch"] = torch

def hide_attribute(name):
    '''Misspells it throughout `_torch`, since a built-in type cannot be made to lack it.'''
    loader = importlib.machinery.SourceFileLoader
    usual = loader.get_code

    def get_code(self, module):
        if not module.startswith("autograd_magic._torch"):
            return usual(self, module)
        source, count = re.subn(rf"\\b{name}\\b", f"{name}_gone", self.get_source(module))
        return compile(source, self.path, "exec") if count else usual(self, module)

    loader.get_code = get_code

def report(path):
    globals()[HIDE](path)
    import autograd_magic as am
    with am.record() as recording:
        is_same = step() == plain
    try:
        with am.record():
            step(lambda: signal.raise_signal(signal.SIGINT))
    except KeyboardInterrupt:
        is_same &= all(p.grad is None for p in net.parameters())
    else:
        is_same = False
    trace = recording.trace
    ran = [sum(bool(node.ran) for node in run.nodes) for run in trace.passes]
    print(json.dumps([path, is_same, ran, len(trace.findings), trace.notices]), flush=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
net = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
plain = step()
for path in ["nothing", *PATHS]:
    if not os.fork():
        try:
            report(path)
        except BaseException as error:
            print(json.dumps([path, False, repr(error), 0, []]), flush=True)
        os._exit(0)
    os.wait()
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="the engine's device threads forbid a fork")
def test_a_missing_name_costs_a_notice_and_never_the_graph_or_the_stop(tmp_path):
    needed = {
        call.args[0].value: len(call.args) > 1
        for call in ast.walk(ast.parse(FENCE.read_text(encoding="utf-8")))
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "_find"
        if isinstance(call.args[0], ast.Constant)
    }
    done = run_script(tmp_path, f"HIDE, PATHS = 'hide_name', {list(needed)}\n{WITHOUT_EACH_NAME}")
    whole, *others = map(json.loads, done.stdout.splitlines())
    assert whole[1:4] == [True, [7, 5], 0] and len(others) == len(needed) > 40
    for path, is_same, ran, findings, notices in others:
        assert [is_same, ran, findings] == whole[1:4], path
        assert any(f"no torch.{path}, so" in text for text in notices) == needed[path], path
        assert not [text for text in notices if text.startswith("Could not")], path


@pytest.mark.skipif(torch.cuda.is_available(), reason="the engine's device threads forbid a fork")
def test_a_missing_attribute_never_costs_the_import_the_graph_or_the_stop(tmp_path):
    names = sorted(torchs_attributes())
    done = run_script(tmp_path, f"HIDE, PATHS = 'hide_attribute', {names}\n{WITHOUT_EACH_NAME}")
    reports = {name: rest for name, *rest in map(json.loads, done.stdout.splitlines())}
    assert len(reports) == len(names) + 1 > 30
    # The one that no pass can be seen without.
    _, ran, _, notices = reports.pop("_execution_engine")
    assert ran == [] and any(text.startswith("Could not record any pass") for text in notices)
    assert {name: rest for name, rest in reports.items() if rest[:3] != [True, [7, 5], 0]} == {}
    assert any("no torch.Tensor._version_gone, so" in text for text in reports["_version"][3])


def test_simulated_devices_name_what_they_lack(tmp_path):
    script = """
        import torch, autograd_magic as am
        del torch.utils._python_dispatch.return_and_correct_aliasing
        with am.record() as recording:
            pass
        assert not [text for text in recording.trace.notices if "correct_aliasing" in text]
        am.simulate_devices()
    """
    if torch.accelerator.is_available():
        pytest.skip("a real accelerator is refused first")
    error = run_script(tmp_path, script, check=False).stderr
    assert re.search(r"Cannot simulate devices: .* no torch.*correct_aliasing", error)
