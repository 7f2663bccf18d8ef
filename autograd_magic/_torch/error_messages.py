"""How torch words the errors that we explain. If it rewords one, only that finding is lost.

It imports no torch, so rules may read it too.
"""

import re

NOT_SCALAR = re.compile("only for scalar outputs|Mismatch in shape: grad_output")
NO_GRAD_FN = re.compile("does not require grad and does not have a grad_fn")
BAD_INPUT = re.compile("differentiated Tensor")
LEAF_WRITE = re.compile("leaf Variable that requires grad")
VIEW_WRITE = re.compile("(is being|has been) modified inplace")
ABOUT_DEVICES = re.compile("device|Input type|backend|CPU|CUDA|MPS")
NUMBER_HAS_NO_BACKWARD = re.compile("object has no attribute 'backward'$")
FREED = re.compile("backward through the graph a second time")
REFUSED_GRADIENT = re.compile(
    r"returned an? (invalid|incorrect) |returned a gradient different than None"
    r"|expected Variable or None|must implement either the backward|backward\(\) (takes|missing)"
)
OVERWRITTEN = re.compile(
    r"modified by an inplace operation: \[\S+ \[(?P<shape>[\d, ]*)\]\]"
    r".*?version (?P<now>\d+); expected version (?P<expected>\d+)"
)
NO_IMPLICIT_GRADIENT = re.compile("scalar")
"""Tells the two errors of `NOT_SCALAR` apart."""
GIL_HELD = re.compile("autograd engine was called while holding the GIL")
ANOMALY = re.compile(r"Function '(.+)' returned nan values in its")
ABOUT_NONFINITE = re.compile(r"(?i)\bnan\b|finite|invalid values|between 0 and 1|^AssertionError$")

# The reasons for a `REFUSED_GRADIENT`.
WRONG_COUNT = re.compile(r"\(expected (\d+), got (\d+)\)")
WRONG_SHAPE = re.compile(
    r"index (\d+) - got (\[.*?\]) but expected shape compatible with (\[.*?\])"
)
WRONG_DEVICE = re.compile(r"index (\d+) - expected device (\S+) but got (\S+)")
NOT_A_TENSOR = re.compile(r"different than None at position (\d+)")
WRONG_SIGNATURE = re.compile(r"takes (\d+) positional arguments? but (\d+)")
NO_BACKWARD = re.compile(r"must implement")
ON_WRONG_DEVICE = re.compile("device")
