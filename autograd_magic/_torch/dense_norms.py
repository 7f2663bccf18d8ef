"""L2 norms that are right at any size and scale, and copy only a piece at a time.

Squares of single-precision numbers overflow above 1e19, vanish below 1e-23, and stop adding up
after some millions. So they are summed in double precision, or in short rows, or scaled.
"""

import functools
import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.linalg import vector_norm

from . import private
from .pieces import compact, pieces

Norm = float | Tensor
"""A tensor while it is still on its accelerator: the number, or a vector of its factors."""

_ROW = 256
_FEW = 4096
_MIN_IN_SINGLE = 1e-15  # Root mean squares above which squares that underflow do not matter.
_MIN_IN_DOUBLE = 1e-140
_WIDENED_BY_CUDA = (torch.float32, torch.float16, torch.bfloat16)


def combined(parts: Iterable[float]) -> float:
    """The norm of a whole from those of its parts."""
    numbers = list(parts)
    return math.nan if any(map(math.isnan, numbers)) else math.hypot(*numbers)


@functools.cache
def has_doubles(device: torch.device) -> bool:
    if device.type == "xpu":
        return bool(torch.xpu.get_device_properties(device).has_fp64)
    return device.type in ("cpu", "cuda", "sim")


def dense_norm(values: Tensor) -> Norm:
    if not values.numel():
        return 0.0
    if values.is_complex():
        values = torch.view_as_real(values.conj() if values.is_conj() else values)
    if values.is_neg():
        values = private.negated_view(values)  # Any other op would first make the negated copy.
    values, repeats = compact(values)
    if values.is_cpu:
        return _on_host(values) * math.sqrt(repeats)
    if values.dtype is torch.float64 or not has_doubles(values.device):
        return _scaled_on_device(values, repeats)
    norm = _widened_on_device(values)
    return norm if repeats == 1 else norm * math.sqrt(repeats)


def _row_norms(flat: Tensor) -> Tensor:
    whole = flat.size(0) // _ROW * _ROW
    found: Tensor = vector_norm(flat[:whole].view(-1, _ROW), dim=1)
    return found if whole == flat.size(0) else torch.cat([found, flat[whole:]])


def _on_host(values: Tensor) -> float:
    count = values.numel()
    if count > _FEW and values.dtype is torch.float32 and values.stride() == (1,):
        # The usual large gradient, read in place by all of torch's threads.
        norm = combined(map(_piece_on_host, pieces(_row_norms(values))))
        if _MIN_IN_SINGLE * math.sqrt(count) < norm < math.inf or norm != norm:
            return norm
    return combined(map(_piece_on_host, pieces(values)))


def _piece_on_host(piece: Tensor) -> float:
    wide = piece.double().reshape(-1)
    norm = math.sqrt(wide.dot(wide).item())
    if piece.dtype is not torch.float64 or _MIN_IN_DOUBLE < norm < math.inf or norm != norm:
        return norm
    largest: float = vector_norm(wide, math.inf).item()
    return largest if largest in (0, math.inf) else largest * float(vector_norm(wide / largest))


def _widened_on_device(values: Tensor) -> Tensor:
    is_flat = values.stride() == (1,)
    if values.is_cuda and is_flat and values.dtype in _WIDENED_BY_CUDA and private.foreach_norm:
        # This kernel widens each number as it reads it, where `vector_norm` widens a copy.
        norm: Tensor = private.foreach_norm([values], 2, dtype=torch.float64)[0]
        return norm
    parts = list(pieces(values))
    if len(parts) == 1:
        norm = vector_norm(values.double())
        return norm
    found = values.new_empty(len(parts), dtype=torch.float64)
    for position, piece in enumerate(parts):
        vector_norm(piece.double(), out=found[position])
    norm = vector_norm(found)
    return norm


def _scaled_on_device(values: Tensor, repeats: int) -> Tensor:
    """The norm as a scale and a factor. Checking whether it needs scaling would synchronise."""
    dtype = torch.float64 if values.dtype is torch.float64 else torch.float32
    largest = vector_norm(values, math.inf).to(dtype)
    scale = largest.nan_to_num(1.0, 1.0).clamp(min=torch.finfo(dtype).tiny)
    rows = torch.cat(
        [_row_norms((piece.to(dtype) / scale).reshape(-1)) for piece in pieces(values)]
    )
    while rows.size(0) > _ROW:
        rows = _row_norms(rows)
    return torch.stack([scale, vector_norm(rows) * math.sqrt(repeats)])
