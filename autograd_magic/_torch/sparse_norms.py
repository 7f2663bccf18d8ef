"""The norm of a sparse gradient whose entries may repeat, without `coalesce()`'s copy and wait."""

import torch
from torch import Tensor

from .dense_norms import Norm, combined, dense_norm, has_doubles
from .pieces import piece_size

_NARROW = 64  # With fewer numbers to an entry, sorting the entries takes as much as they do.
_BUCKETS = 61  # A prime, so that regular positions still spread over all of them.


def uncoalesced_norm(gradient: Tensor) -> Norm | None:
    indices, values = gradient._indices(), gradient._values()
    if not values.numel():
        return 0.0
    if values.size(0) <= piece_size(values) or values[0].numel() >= _NARROW:
        return _by_columns(_positions(indices, gradient.shape), values)
    # Choosing entries would make the host wait for a device.
    return _by_buckets(indices, values, gradient.shape) if values.is_cpu else None


def _positions(indices: Tensor, shape: torch.Size) -> Tensor:
    positions = indices.new_zeros(indices.size(1))
    for along, size in zip(indices, shape, strict=False):
        positions.mul_(size).add_(along)
    return positions


def _wide(values: Tensor) -> torch.dtype:
    widest = torch.float64 if has_doubles(values.device) else torch.float32
    return torch.promote_types(values.dtype, widest)


def _column_blocks(values: Tensor, size: int) -> list[Tensor]:
    """Views with all of the entries, of about `size` elements if one column is no more."""
    blocks = [values]
    for dim in range(1, values.dim()):
        step = max(1, size // (blocks[0].numel() // values.size(dim)))
        blocks = [part for block in blocks for part in block.split(step, dim)]
    return blocks


def _by_columns(positions: Tensor, values: Tensor) -> Norm:
    """Adds each entry to the row of the first with its position, a few columns at a time."""
    rows = torch.searchsorted(positions.sort().values, positions)
    dtype = _wide(values)
    parts = [
        dense_norm(block.new_zeros(block.shape, dtype=dtype).index_add_(0, rows, block.to(dtype)))
        for block in _column_blocks(values, piece_size(values) // 2)
    ]
    on_device = [part.prod() for part in parts if isinstance(part, Tensor)]
    if not on_device:
        return combined(map(float, parts))
    return dense_norm(torch.stack(on_device))


def _by_buckets(indices: Tensor, values: Tensor, shape: torch.Size) -> float:
    """Sums the entries a bucket at a time. Those with equal positions fall in the same one."""
    step, dtype = max(1, piece_size(values) // values[0].numel()), _wide(values)
    starts = range(0, values.size(0), step)
    buckets = values.new_empty(values.size(0), dtype=torch.uint8)
    for start in starts:
        buckets[start : start + step] = (
            _positions(indices[:, start : start + step], shape) % _BUCKETS
        )
    parts = []
    for bucket in range(_BUCKETS):
        held: list[tuple[Tensor, Tensor]] = []
        count, merge_at = 0, step
        for start in range(0, values.size(0), 4 * step):
            chosen = (buckets[start : start + 4 * step] == bucket).nonzero()[:, 0] + start
            held.append((_positions(indices[:, chosen], shape), values[chosen].to(dtype)))
            count += chosen.size(0)
            if count > merge_at:  # One position may have most of the entries.
                held = [_merged(held)]
                count = held[0][0].size(0)
                merge_at = 2 * count + step
        parts.append(float(dense_norm(_merged(held)[1])))
    return combined(parts)


def _merged(entries: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    positions, values = (torch.cat(parts) for parts in zip(*entries, strict=True))
    distinct, rows = positions.unique(return_inverse=True)
    sums = values.new_zeros((distinct.size(0), *values.shape[1:]))
    return distinct, sums.index_add_(0, rows, values)
