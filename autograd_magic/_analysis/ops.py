"""What a node's name says about it."""

import re
from functools import lru_cache

LEAF = "torch::autograd::AccumulateGrad"

# Select and Slice are views too, but their backward fills a whole tensor, so they keep their box.
_VIEWS_AND_COPIES = frozenset(
    {
        "Alias", "AsStrided", "Clone", "Expand", "Permute", "ReshapeAlias", "Squeeze", "T",
        "ToCopy", "Transpose", "UnsafeView", "Unsqueeze", "View",
    }
)  # fmt: skip


def node_name(name: str) -> str:
    """The name without its C++ namespace."""
    return name.removeprefix("torch::autograd::")


@lru_cache(maxsize=4096)
def op_name(name: str) -> str:
    """`Addmm` for `AddmmBackward0`."""
    return re.sub(r"(?<=.)Backward\d*$", "", node_name(name))


def is_view_or_copy(name: str) -> bool:
    return name[-1:].isdigit() and op_name(name) in _VIEWS_AND_COPIES
