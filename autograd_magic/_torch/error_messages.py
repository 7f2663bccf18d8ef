"""How torch words the errors that we explain. If it rewords one, only that finding is lost.

It imports no torch, so rules may read it too.
"""

import re

NOT_SCALAR = re.compile("only for scalar outputs|Mismatch in shape: grad_output")
NO_GRAD_FN = re.compile("does not require grad and does not have a grad_fn")
BAD_INPUT = re.compile("differentiated Tensor")
LEAF_WRITE = re.compile("leaf Variable that requires grad")
VIEW_WRITE = re.compile("(is being|has been) modified inplace")
_ABOUT_DEVICES = re.compile("device|Input type|backend|CPU|CUDA|MPS")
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
GIVEN_SHAPE = re.compile(r"grad_output\[\d+\] has a shape of torch.Size\((\[.*?\])")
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

# The reasons for a `VIEW_WRITE`.
VIEW_WITHOUT_GRAD = re.compile("view was created in (no_grad|inference) mode")
VIEW_BY_HOOK = re.compile("of BackwardHookFunction")
VIEW_BY_FUNCTION = re.compile(r"Output \d+ of (\w+?)(?:Backward)? is a view.*inside a custom Func")
BASE_WRITTEN = re.compile("its base or another view of its base")
WHICH_INPUT = re.compile(r"Tensor at index (\d+)")
USES_NONE = re.compile("NoneType|not None|got None|is None")

INFERENCE = re.compile("(?i)inference tensors?")
NO_DERIVATIVE = re.compile(
    r"derivative for '?(?:aten::)?(?P<op>[\w:]+).*? is not implemented"
    r"|Double backwards? is not supported for (?P<library>CuDNN RNN)"
    r"|(?P<once>marked with @once_differentiable)"
)
NO_FORWARD_DERIVATIVE = re.compile(r"forward AD with (\w+)|implement the (jvp) function")
FIXED_ARGUMENT = re.compile(r"not differentiable with respect to argument '(\w+)'")
NO_DERIVATIVE_HERE = re.compile(
    "The derivative of |backward calculation is triggered with|is ill-defined"
    "|does not support automatic differentiation|no autograd formula was registered"
    "|does not support double backward|can only be called in training mode"
)

WANTS_INDICES = re.compile(
    r"(?i)expected (scalar type|target dtype to be|dtype) (long|int)|scalar types: Long"
    r"|used as indices must be|nll_loss\w*\" not implemented for|applicable to index tensor"
)
INTEGERS_WITH_GRAD = re.compile("[Oo]nly Tensors of floating point.* can require grad")
WANTS_FLOATS = re.compile(
    rf"{INTEGERS_WITH_GRAD.pattern}|not implemented for '(Long|Int|Byte|Bool)'"
    r"|must be (either )?a floating point|Expected floating point type"
)
MIXED_DTYPES = re.compile(
    r"Found dtype \w+ but expected|have the same dtype|[Ee]xpected (scalar type|dtype) "
    r"|Input type \(.*should be the same|can't be cast to the desired output type"
    r"|does not match weight dtype|must have the type|mixed dtype|same device and the same dtype"
    r"|source and destination dtypes match"
    r"|assign\w* (a )?grad(ient)? (with dtype|has data of a diff)"
)
COMPLEX_LOSS = re.compile("only for real scalar outputs")

NO_VIEW = re.compile("view size is not compatible with input tensor's size and stride")
OVERLAPPING = re.compile("more than one element of the written-to tensor refers")

TO_NUMPY = re.compile(r"Can't call (numpy|apply_|map2?_)\(\) on \w+ that requires grad")
WITH_OUT = re.compile(r"functions with out=\.\.\. arguments don't support automatic")
RESIZED = re.compile("cannot resize variables that require grad")
COPIED = re.compile(r"\(graph leaves\) support the deepcopy|refusing to serialize non-leaf")
FLAG_OF_NON_LEAF = re.compile("only change requires_grad flags of leaf")
DETACHED_VIEW = re.compile("Can't detach views in-place")
NOT_A_PARAMETER = re.compile(r"cannot assign '.*Tensor' as parameter '(\w+)'")
NOTHING_TO_WATCH = re.compile(
    "cannot register a hook on a tensor that doesn't require|can't retain_grad on Tensor that has"
)
NO_PARAMETERS = re.compile(r"got an empty parameter list|`?inputs`? argument to .* cannot be empty")

RECOMPUTED_OTHERS = re.compile(
    r"checkpoint: (A different number of tensors|Recomputed values for|trying to save more)"
    "|target_frame.early_stop is set"
)
SAVED_COUNTS = re.compile(r"during forward: (\d+)\s+.*during recomputation: (\d+)")
SAVED_METADATA = re.compile(
    r"saved metadata: .*?Size\((\[.*?\])\), 'dtype': torch\.(\w+).*\s+"
    r"recomputed metadata: .*?Size\((\[.*?\])\), 'dtype': torch\.(\w+)"
)
REENTRANT_WITH_INPUTS = re.compile(r"(is incompatible|is not compatible) with \.grad\(\)")
NO_OUTPUT_NEEDS_GRAD = re.compile("none of output has requires_grad=True")
UNPACKED_TWICE = re.compile("tensor that was already unpacked once")

HOOK_CHANGED = re.compile(r"hook '(?P<hook>.+?)' has (?:changed the|returned an) (?P<what>.*)")
HOOK_RETURNED = re.compile(r"expected Variable, but hook returned '(?P<what>.+?)'")
MODULE_HOOK = re.compile(r"Backward (pre-?)?hook returned an invalid number")
LEGACY_FUNCTION = re.compile("Legacy autograd function with non-static forward")
SAVED_NO_TENSOR = re.compile(r"save_for_backward can only save variables, .* of type (\w+)")
NO_SETUP_CONTEXT = re.compile("must override the setup_context|does not have vmap support")
TOO_DEEP = re.compile("(?i)recursion")

NO_MEMORY = re.compile(
    r"(?i)out of memory|can't allocate memory|not enough memory|ALLOC_FAILED|^\w*MemoryError\b"
)
OF_THE_HOST = re.compile("DefaultCPUAllocator")
ASKED_FOR = re.compile(r"(?i)(?:tried|unable) to allocate ([\d.]+ \w+)")
KERNEL_FAILED = re.compile(
    "device-side assert|illegal (memory access|instruction)|misaligned address|launch failure"
)
OF_A_DEVICE = re.compile(r"AcceleratorError|(CUDA|HIP|XPU) error|CU(BLAS|DNN)_STATUS")

UNSCALING_HALVES = re.compile("Attempting to unscale FP16 gradients")
NO_INF_CHECKS = re.compile("No inf checks were recorded for this optimizer")
UPDATE_WITHOUT_STEP = re.compile("No inf checks were recorded prior to update")
UNSCALED_TWICE = re.compile(r"unscale_\(\) (has already been called|is being called after step)")
STEPPED_TWICE = re.compile(r"step\(\) has already been called since the last update")
NEVER_SCALED = re.compile(r"Attempted \w+ but _scale is None")

WANTS_DENSE = re.compile(
    r"(not support|not compatible with) sparse grad|add\(sparse, dense\)|the 'Sparse\w+' backend"
)
WANTS_SPARSE = re.compile("does not support dense gradients")

UNREDUCED = re.compile("Expected to have finished reduction in the prior iteration")
READY_TWICE = re.compile("Expected to mark a variable ready only once")
WHICH_PARAMETER = re.compile(r"Parameter at index \d+ with name (\S+)")

_OUTSIDE_PASSES = (
    *(INFERENCE, NO_FORWARD_DERIVATIVE, FIXED_ARGUMENT, NO_DERIVATIVE_HERE),
    *(WANTS_INDICES, WANTS_FLOATS, MIXED_DTYPES, COMPLEX_LOSS, NO_VIEW, OVERLAPPING),
    *(TO_NUMPY, WITH_OUT, RESIZED, COPIED, FLAG_OF_NON_LEAF, DETACHED_VIEW, NOT_A_PARAMETER),
    *(NOTHING_TO_WATCH, NO_PARAMETERS, LEGACY_FUNCTION, SAVED_NO_TENSOR, NO_SETUP_CONTEXT),
    *(UNSCALING_HALVES, NO_INF_CHECKS, UPDATE_WITHOUT_STEP, UNSCALED_TWICE, STEPPED_TWICE),
    *(NEVER_SCALED, WANTS_DENSE, WANTS_SPARSE, UNREDUCED, NO_MEMORY, KERNEL_FAILED),
)


def is_known(text: str) -> bool:
    """Whether some rule explains this error, if it is raised outside a pass."""
    return any(pattern.search(text) for pattern in _OUTSIDE_PASSES)


def is_about_mixed_devices(text: str) -> bool:
    """A device's own errors name it too, and a CPU scalar or index may go with any operand."""
    is_devices_own = any(x.search(text) for x in (NO_MEMORY, KERNEL_FAILED, OF_A_DEVICE))
    return bool(_ABOUT_DEVICES.search(text)) and not is_devices_own


def has_other_cause(text: str) -> bool:
    """Whether an error in a custom backward is more than a slip in that code."""
    others = TOO_DEEP, ANOMALY, RECOMPUTED_OTHERS, UNPACKED_TWICE, READY_TWICE, GIL_HELD
    return is_known(text) or any(pattern.search(text) for pattern in others)
