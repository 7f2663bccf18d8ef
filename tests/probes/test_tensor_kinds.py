"""Every kind of tensor passes through, and its norm is right or unknown."""

import math

import numpy
import pytest
import torch
from torch.autograd import gradcheck
from torch.utils._pytree import tree_map_only

import autograd_magic as am
from tests.support.capabilities import needs_saved_tensors, unexpected
from tests.support.oracles import bits, named, traced

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def leaf_norm(gradient):
    leaf = torch.zeros_like(gradient).requires_grad_()
    trace = traced(lambda: leaf.backward(gradient))
    assert unexpected(trace.notices) == []
    return trace.passes[0].nodes[0].grad_norm


@pytest.mark.parametrize(
    ("gradient", "norm"),
    [
        (torch.full((4,), 60000, dtype=torch.float16), 120000),
        (torch.full((4,), 3, dtype=torch.bfloat16), 6),
        (torch.full((4,), 2.0).to(torch.float8_e4m3fn), 4),
        (torch.full((4,), 3 + 4j), 10),
        (torch.full((4,), 1e30), 2e30),
        (torch.full((4,), 1e-30), 2e-30),
        (torch.full((4,), 1e300, dtype=torch.float64), 2e300),
        (torch.full((10_000,), 1e-30), 1e-28),
        (torch.zeros(4), 0),
        (torch.zeros(0, 3), 0),
        (torch.tensor([1, math.inf]), math.inf),
        (torch.tensor([math.nan, math.inf]), math.nan),
    ],
)
def test_norms_survive_every_dtype_and_range(gradient, norm):
    assert leaf_norm(gradient) == pytest.approx(norm, rel=1e-6, abs=0, nan_ok=True)


def test_complex_half():
    assert leaf_norm(torch.full((4,), 3 + 4j).to(torch.complex32)) == pytest.approx(10)


def test_a_sparse_gradient_is_summed_for_its_norm_but_left_as_it_was():
    def gradient(run):
        table = torch.nn.Embedding(5, 1, sparse=True)
        return run(lambda: table(torch.tensor([1, 1, 1])).sum().backward()), table.weight.grad

    (_, plain), (trace, ours) = gradient(lambda step: step()), gradient(traced)
    assert trace.passes[0].nodes[-1].grad_norm == 3
    assert torch.equal(ours._indices(), plain._indices())
    assert bits(ours) == bits(plain)


@needs_saved_tensors
@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr])
def test_saved_sparse_tensors_are_sized_by_their_parts(convert):
    matrix, w = convert(torch.eye(100)), torch.ones(100, 2, requires_grad=True)
    held = traced(lambda: torch.sparse.mm(matrix, w).sum().backward())
    assert held.passes[0].saved == []
    trace = traced(lambda: torch.sparse.mm(matrix.clone(), w).sum().backward())
    assert 100 * 4 < max(node.saved_bytes for node in trace.passes[0].nodes) < 100 * 100
    assert unexpected(trace.notices) == []


@pytest.mark.parametrize("layout", [torch.strided, torch.jagged])
def test_nested(layout, tmp_path):
    x = torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)], layout=layout)
    x.requires_grad_()
    trace = traced(lambda: x.relu().to_padded_tensor(0.0).sum().backward())
    assert named(trace.passes[0], "x").grad_norm == pytest.approx(8**0.5)
    assert unexpected(trace.notices) == []
    trace.save(tmp_path / "nested.json")
    assert named(am.load(tmp_path / "nested.json").passes[0], "x").device == "cpu"


def test_meta_has_a_device_but_no_norm():
    x = torch.ones(3, device="meta", requires_grad=True)
    trace = traced(lambda: x.exp().sum().backward())
    assert {(n.device, n.grad_norm, n.ran) for n in trace.passes[0].nodes} == {("meta", None, True)}
    assert unexpected(trace.notices) == []


def test_batched_gradients_have_no_single_norm():
    x = torch.ones(3, requires_grad=True)
    trace = traced(lambda: torch.autograd.grad(x.exp(), x, torch.eye(3), is_grads_batched=True))
    assert named(trace.passes[0], "ExpBackward0").grad_norm is None
    assert unexpected(trace.notices) == []


class Logged(torch.Tensor):
    calls = []  # noqa: RUF012

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(str(func).partition(" at ")[0])
        return super().__torch_function__(func, types, args, kwargs)


class Wrapper(torch.Tensor):
    calls = []  # noqa: RUF012
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, dtype=inner.dtype)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        cls.calls.append(str(func))
        args, kwargs = tree_map_only(Wrapper, lambda t: t.inner, (args, kwargs or {}))
        return tree_map_only(torch.Tensor, Wrapper, func(*args, **kwargs))


@pytest.mark.parametrize("make", [lambda t: t.as_subclass(Logged), Wrapper])
def test_a_subclass_sees_exactly_the_calls_that_it_sees_untraced(make):
    def calls(run):
        x = make(torch.ones(3)).requires_grad_()
        x.calls.clear()
        return run(lambda: x.exp().sum().backward()), list(x.calls)

    (_, plain), (trace, ours) = calls(lambda step: step()), calls(traced)
    assert ours == plain
    assert all(node.ran for node in trace.passes[0].nodes)
    assert unexpected(trace.notices) == []


def test_gradcheck_with_its_batched_and_zero_tensors():
    x = torch.randn(3, dtype=torch.double, requires_grad=True)
    checks = dict.fromkeys(("check_forward_ad", "check_batched_grad"), True)
    trace = traced(lambda: gradcheck(torch.sin, x, check_batched_forward_grad=True, **checks))
    assert trace.findings == []
    assert not [notice for notice in trace.notices if notice.startswith("Could not")]


@pytest.mark.parametrize("scale", [0, 1e-42, 1e-22, 1, 1e30, math.inf, math.nan])
@pytest.mark.parametrize("size", [(3, 5), (130, 130), (1100, 1000)])
def test_norms_are_right_at_any_size_scale_and_stride(size, scale):
    whole = torch.rand(size, generator=torch.Generator().manual_seed(0)) * scale
    for gradient in (whole, whole.t(), whole[1:], whole[:, 1:], whole[:1].expand(size)):
        x = torch.zeros(gradient.shape, requires_grad=True)
        with numpy.errstate(all="raise"), am.record() as recording:
            x.backward(gradient)
        expected = pytest.approx(gradient.double().norm().item(), rel=1e-6, abs=0, nan_ok=True)
        assert recording.trace.passes[0].nodes[0].grad_norm == expected
