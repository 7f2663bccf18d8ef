"""`torch.compile` with its default backend, which generates C++."""

import pytest

from tests.real.running import Case, nodes_of, phases_of
from tests.support.needs import need
from tools.prerequisites import COMPILER

SETUP = """
    from torch._dynamo.utils import counters

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            x = self.first(x).tanh()
            if {breaks}:
                torch._dynamo.graph_break()
            return self.second(x).tanh()

    torch.compiler.reset()
    counters.clear()
    model = nn.Sequential(nn.Linear(4, 4), Block())
    fast = torch.compile(model[1], fullgraph=not {breaks})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    x = torch.randn(8, 4)
"""
CELL = """
    for _ in range(2):
        optimizer.zero_grad()
        out = fast(model[0](x))
        out.square().mean().backward()
        optimizer.step()
    graphs = counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())
"""


@pytest.mark.parametrize("breaks", [False, True], ids=["fullgraph", "with a graph break"])
def test_inductor_compiles_the_same_graphs_and_they_are_what_runs(notebook, breaks):
    need(COMPILER)
    case = Case(SETUP.format(breaks=breaks), CELL, "model, out, graphs")
    trace = notebook.trace(case)
    assert notebook.kernel.eval("graphs") == (1 + breaks, int(breaks))
    compiled = [node for node in nodes_of(trace) if node.region]
    assert len(compiled) == 2 * (1 + breaks)
    assert {(node.name, node.region, node.module, node.location.text) for node in compiled} == {
        ("CompiledFunctionBackward", "torch.compile", "model.1", "out = fast(model[0](x))")
    }
    assert not [node for node in nodes_of(trace) if "Tanh" in node.name]
    assert phases_of(trace) == ["forward", "backward", "SGD"] * 2
    with_no_recompiling = 'with torch.compiler.set_stance("fail_on_recompile"): fast(model[0](x))'
    notebook.kernel.check(with_no_recompiling)
    notebook.stop(case, "model[1].second.weight", call=2)
