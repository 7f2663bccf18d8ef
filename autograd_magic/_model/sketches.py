"""A sketch: a few fixed random projections of a tensor's values, in the order of its indices.

Projections are linear and keep lengths, so two sketches give the relative error and the cosine of
their tensors. `_torch/sketching.py` makes them. Changing it needs a new version of the format.
"""

import base64
import binascii
import math
import struct
from collections.abc import Sequence
from operator import mul

SIZE = 32
Sketch = tuple[float, ...]
_FORMATS = {4 * SIZE: struct.Struct(f"<{SIZE}f"), 8 * SIZE: struct.Struct(f"<{SIZE}d")}

WEIGHTS = "weights"
"""In a node's `given_by`, beside the names of ops."""
SCALER = "GradScaler"
"""In a node's `made_by`."""


def as_text(packed: bytes) -> str:
    return base64.b64encode(packed).decode()


def from_text(text: str | None) -> Sketch | None:
    try:
        packed = binascii.a2b_base64(text or "")
    except ValueError:
        return None
    return _FORMATS[len(packed)].unpack(packed) if len(packed) in _FORMATS else None


def length(sketch: Sketch) -> float:
    return math.hypot(*sketch)


def relative_error(first: Sketch, second: Sketch) -> float:
    """Against the first, unless that is zero. NaN or Inf on both sides counts as agreement."""
    if first == second:
        return 0.0
    size, distance = math.hypot(*first), math.dist(first, second)
    if math.isfinite(distance):
        return distance / size if size else 1.0
    return math.inf if math.isfinite(size) or math.isfinite(math.hypot(*second)) else 0.0


def cosine(first: Sketch, second: Sketch) -> float | None:
    lengths = length(first), length(second)
    if not all(0 < size < math.inf for size in lengths):
        return None
    directions = (
        [x / size for x in each] for each, size in zip((first, second), lengths, strict=True)
    )
    return max(-1.0, min(1.0, sum(map(mul, *directions))))


def summed(sketches: Sequence[Sketch]) -> Sketch:
    return tuple(map(sum, zip(*sketches, strict=True)))
