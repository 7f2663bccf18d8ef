"""`eager`: compiled functions run uncompiled while it lasts."""

import pytest
import torch

import autograd_magic as am
from tests.support.oracles import traced


@pytest.fixture
def compiled():
    def root(x):
        shifted = x - 2
        return shifted.sqrt()

    yield torch.compile(root, backend="aot_eager", fullgraph=True)
    torch.compiler.reset()


def is_compiled(function):
    result = function(torch.ones(2, requires_grad=True))  # An older torch's node needs it alive.
    return result.grad_fn.name() == "CompiledFunctionBackward"


def test_a_nan_inside_gets_its_line(compiled):
    assert is_compiled(compiled)
    x = torch.ones(2, requires_grad=True)
    trace = traced(lambda: compiled(x).sum().backward(), eager=True)
    assert trace.findings[0].location.text == "return shifted.sqrt()"
    assert is_compiled(compiled)


def test_compiling_resumes_after_the_last_recording_whatever_their_order(compiled):
    first, second = am.record(eager=True), am.record(eager=True)
    first.__enter__()
    with pytest.raises(ZeroDivisionError), second:
        first.__exit__(None, None, None)
        assert not is_compiled(compiled)
        raise ZeroDivisionError
    assert is_compiled(compiled)
