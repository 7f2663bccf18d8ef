"""Large gradients of every kind, for the tests of norms on each device."""

import math

import torch

import autograd_magic as am


def _filled(value, dtype=torch.float32, view=lambda whole: whole):
    """Equal values are the worst case for a long sum, since its errors all lean one way."""
    return lambda side, device: view(torch.full((side, side), value, dtype=dtype, device=device))


def _spoiled(value, dtype):
    def make(side, device):
        gradient = torch.ones(side, side, dtype=dtype, device=device)
        gradient[side // 2, 1] = value
        return gradient

    return make


DENSE = {
    "float32": _filled(0.1),
    "tiny": _filled(1e-30),
    "denormal": _filled(1e-42),
    "huge": _filled(3e38),
    "zero": _filled(0),
    "bfloat16": _filled(0.3, torch.bfloat16),
    "tiny bfloat16": _filled(1e-30, torch.bfloat16),
    "float16": _filled(60000, torch.float16),
    "float64": _filled(0.1, torch.float64),
    "tiny float64": _filled(1e-300, torch.float64),
    "huge float64": _filled(1e300, torch.float64),
    "complex": _filled(1e-25 + 3e-25j, torch.complex64),
    "conjugate": _filled(0.1 + 0.3j, torch.complex64, torch.conj),
    "negated": _filled(0.1 + 0.3j, torch.complex64, lambda whole: whole.conj().imag),
    "transposed": _filled(0.3, torch.bfloat16, torch.t),
    "sliced": _filled(0.1, view=lambda whole: whole[:, 1:]),
    "strided": _filled(0.3, torch.float16, lambda whole: whole.view(-1)[::2]),
    "expanded": _filled(0.3, torch.bfloat16, lambda whole: whole[:1].expand(whole.shape)),
    "inf": _spoiled(math.inf, torch.float32),
    "nan": _spoiled(math.nan, torch.bfloat16),
    "inf float64": _spoiled(-math.inf, torch.float64),
    "nan float64": _spoiled(math.nan, torch.float64),
}


def repeating_sparse(entries, width, rows, device="cpu"):
    indices = torch.randint(rows, (1, entries), device=device)
    values = torch.randn(entries, *width, device=device)
    return torch.sparse_coo_tensor(indices, values, (rows, *width), check_invariants=False)


def true_norm(gradient):
    wide = gradient.to(torch.complex128 if gradient.is_complex() else torch.float64)
    sizes = (wide.coalesce().values() if wide.is_sparse else wide).abs()
    largest = sizes.max().item()
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt((sizes / largest).square().sum().item())


class _Sink(torch.autograd.Function):
    """Takes a gradient of any shape and does nothing with it, so a plain pass allocates nothing."""

    @staticmethod
    def forward(ctx, leaf, like):
        return leaf.new_empty((), dtype=like.dtype).expand(like.shape)

    @staticmethod
    def backward(ctx, gradient):
        return None, None


def recorded_norm(gradient):
    output = _Sink.apply(torch.ones((), device=gradient.device, requires_grad=True), gradient)
    with am.record() as recording:
        output.backward(gradient)
    return recording.trace.passes[0].nodes[0].grad_norm
