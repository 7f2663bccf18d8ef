"""Takes the norms of small gradients many at a time. For one, calling torch is most of the cost."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from ctypes import string_at
from itertools import accumulate

import numpy
import torch
from torch import Tensor

_MAX_BYTES = 16_384
_BATCH = 128

_dispatch_keys = torch._C._dispatch_keys
_function_modes = torch._C._len_torch_function_stack
with torch.inference_mode(False), torch._C.DisableTorchFunction():
    _ORDINARY = _dispatch_keys(torch.empty(0, device="cpu"))
    """Any other keys mean a device, a layout or a wrapper whose memory is not simply its values."""


def _bytes_of(tensor: Tensor | None) -> bytes | None:
    """A copy of a small, dense float32 tensor on the CPU. No op runs, so nothing can notice."""
    if type(tensor) is not Tensor or _function_modes() or _dispatch_keys(tensor) != _ORDINARY:
        return None
    size = tensor.nbytes
    if tensor.dtype is not torch.float32 or not 0 < size <= _MAX_BYTES:
        return None
    if not (tensor.is_contiguous() or (tensor.dim() == 2 and tensor.stride() == (1, len(tensor)))):
        return None
    address = tensor.data_ptr()
    return string_at(address, size) if address else None


class SmallNorms:
    """Any thread may add to it."""

    def __init__(self, norms: list[float | None]) -> None:
        self._norms = norms
        self._waiting: deque[tuple[int, bytes]] = deque()

    def take(self, index: int, gradients: Sequence[Tensor | None]) -> bool:
        """Returns whether the norm of these gradients together will be put at `index`."""
        if len(gradients) == 1:
            values = _bytes_of(gradients[0])
        else:
            parts = [_bytes_of(gradient) for gradient in gradients if gradient is not None]
            values = None if None in parts else b"".join(filter(None, parts))
        if not values:
            return False
        self._waiting.append((index, values))
        if len(self._waiting) >= _BATCH:
            self.flush()
        return True

    def flush(self) -> None:
        batch = []
        with suppress(IndexError):
            while True:
                batch.append(self._waiting.popleft())
        if not batch:
            return
        indices, blocks = zip(*batch, strict=True)
        starts = numpy.array([0, *accumulate(map(len, blocks[:-1]))]) // 4
        with numpy.errstate(all="ignore"):
            # No square of a float32 is out of a float64's range.
            squares = numpy.square(numpy.frombuffer(b"".join(blocks), "f4"), dtype="f8")
            found = numpy.sqrt(numpy.add.reduceat(squares, starts)).tolist()
        for index, norm in zip(indices, found, strict=True):
            self._norms[index] = norm
