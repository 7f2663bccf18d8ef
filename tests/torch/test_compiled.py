import warnings

import torch
from torch import nn

import autograd_magic as am
from tests.support.capabilities import unexpected
from tests.support.oracles import bits, named, process_state, traced
from tests.support.process import run_script


def test_compiled_code_runs_as_it_is_and_shows_as_a_region():
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
    fast = torch.compile(model, backend="aot_eager", fullgraph=True)

    def step():
        model.zero_grad()
        out = fast(torch.ones(2, 4))
        out.sum().backward()
        return bits(model[0].weight.grad)

    expected, before = step(), process_state()
    with (
        torch.compiler.set_stance("fail_on_recompile"),
        warnings.catch_warnings(),
        am.record() as recording,
    ):
        warnings.simplefilter("error")
        assert step() == expected
    assert process_state() == before
    (run,) = recording.trace.passes
    node = named(run, "CompiledFunctionBackward")
    assert (node.region, node.location.text) == ("torch.compile", "out = fast(torch.ones(2, 4))")
    assert (node.module, named(run, "model.0.weight").ran) == ("model", True)
    assert named(run, "SumBackward0").region is None


def test_a_backward_inside_a_compiled_function_adds_no_graphs():
    def graphs_compiled(run):
        def backend(graph, inputs):
            graphs.append(graph.code)
            return graph

        @torch.compile(backend=backend)
        def step():
            (w.sin() * 2).sum().backward()

        graphs, w = [], torch.ones(3, requires_grad=True)
        torch.compiler.reset()
        return run(step), graphs

    (_, plain), (trace, ours) = graphs_compiled(lambda step: step()), graphs_compiled(traced)
    assert ours == plain
    assert named(trace.passes[0], "SinBackward0").region == "torch.compile"
    assert unexpected(trace.notices) == []


def test_the_first_import_and_compilation_can_happen_while_recording(tmp_path):
    script = """
        import sys, torch, autograd_magic as am
        from tests.support.capabilities import unexpected
        w = torch.ones(3, requires_grad=True)
        with am.record() as recording:
            assert "torch._dynamo" not in sys.modules
            fast = torch.compile(lambda x: x.sin().sum(), backend="aot_eager", fullgraph=True)
            fast(w).backward()
        with torch.compiler.set_stance("fail_on_recompile"):
            fast(w).backward()
        (run,) = recording.trace.passes
        print(run.nodes[0].region, run.nodes[0].location.line, unexpected(recording.trace.notices))
    """
    assert run_script(tmp_path, script).stdout == "torch.compile 8 []\n"


def test_a_compiled_function_that_is_forced_to_run_eagerly_has_its_own_lines():
    def inner(x):
        return x.sqrt()

    def outer(x):
        return torch.compile(inner, backend="eager")(x).sum()

    w, fast = torch.ones(3, requires_grad=True), torch.compile(outer, backend="eager")
    with am.record() as recording:
        with torch.compiler.set_stance("force_eager"):
            fast(w).backward()
        torch.compile(inner, backend="eager")(w).sum().backward()
    eager, compiled = (named(run, "SqrtBackward0") for run in recording.trace.passes)
    assert (eager.location.text, eager.region) == ("return x.sqrt()", None)
    assert compiled.region == "torch.compile"
