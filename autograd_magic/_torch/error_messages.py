"""How torch words the errors that we explain. If it rewords one, only that finding is lost."""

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
