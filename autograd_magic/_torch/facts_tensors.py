"""What findings need to know about a tensor beyond its public attributes."""

import math
import sys
import weakref
from collections.abc import Callable, Sequence
from types import CodeType, FrameType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from . import private
from .compiled import never_compiled, not_compiled_itself
from .patches import Patch, Patches
from .pieces import compact, pieces
from .tensors import Norm, dense_values, runs_user_code, unwatched
from .trampolines import trampoline_for

without_torch_function: Any = private.without_torch_function

LOSS_SCALING: CodeType = torch.amp.GradScaler.scale.__code__
ENROLMENT: CodeType = getattr(
    torch.optim.Optimizer.add_param_group, "__wrapped__", torch.optim.Optimizer.add_param_group
).__code__
PARAMETER_COPY: CodeType = Parameter.__deepcopy__.__code__
PARAMETER_NEW: CodeType = Parameter.__new__.__code__
GRAD_DECORATOR: CodeType = torch.no_grad()(lambda: None).__code__
GRAD_MODE_FILES = (torch.no_grad.__enter__.__code__.co_filename, GRAD_DECORATOR.co_filename)
LAYERS_FOLDER = torch.nn.modules.__path__[0]
OPTIMIZERS_FOLDER = torch.optim.__path__[0]

_SUMMED_AS_THEY_ARE = (torch.float32, torch.float64)
_HALVES = (torch.float16, torch.bfloat16)
_FEW = 32


def is_grad_decorator(code: CodeType) -> bool:
    """Newer versions of torch give each decorated function a renamed copy of this code."""
    ours = GRAD_DECORATOR
    return (code.co_firstlineno, code.co_filename) == (ours.co_firstlineno, ours.co_filename)


def is_being_transformed() -> bool:
    """Under `torch.func` tensors are stand-ins, and `torch.jit.trace` would record our ops."""
    return bool(private.transforms_are_active() or private.jit_is_tracing())


def is_readable(tensor: Tensor) -> bool:
    """Whether its attributes can be read without running a subclass's code."""
    return type(tensor) in (Tensor, Parameter) or not runs_user_code(tensor)


def address(tensor: Tensor) -> int | None:
    """Shared by all views of one storage, and reused once that is freed."""
    try:
        found: int = private.storage_address(tensor)
    except RuntimeError:
        return None
    return found


def has_memory(tensor: Tensor) -> bool:
    """FSDP frees a saved parameter's storage, and forward-mode AD has zeros that never had one."""
    # A Python object for the storage would last, and keep the engine from summing in place.
    return not tensor._is_zerotensor() and bool(private.data_address(tensor) or not tensor.numel())


def version(tensor: Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version


def base_of(tensor: Tensor) -> Tensor | None:
    return tensor._base


def revive(reference: "weakref.ref[Tensor]") -> Tensor | None:
    tensor = reference()
    if tensor is not None:
        # Its Python object may have been kept by C++ alone.
        private.fix_weak_reference(tensor)
    return tensor


def hide_weak_references(patches: Patches, ours: type) -> None:
    """`swap_tensors`, and so some paths of `Module.to`, refuse a weakly referenced tensor."""

    def getweakrefs(*args: Any, **kwargs: Any) -> list[Any]:
        return [found for found in weakref.getweakrefs(*args, **kwargs) if type(found) is not ours]

    stand_in = SimpleNamespace(**{**vars(weakref), "getweakrefs": getweakrefs})
    patches.set(Patch.WEAK_REFERENCES, stand_in)


def watch_wrappers(patches: Patches, wrapped: Callable[[Tensor, object, FrameType], None]) -> None:
    """Reports `nn.Parameter(x)` and `Variable(x)`, which no torch function mode sees."""

    own_init = vars(Parameter).get("__init__")

    @never_compiled
    def parameter_made(parameter: Parameter, /, *args: object, **kwargs: object) -> None:
        # A subclass may have further bases. `object` would refuse the arguments, given our method.
        inherited: Any = super(Parameter, parameter)
        init = own_init.__get__(parameter) if own_init else inherited.__init__
        if getattr(init, "__objclass__", None) is not object:
            init(*args, **kwargs)
        wrapped(parameter, args[0] if args else kwargs.get("data"), sys._getframe(1))

    @not_compiled_itself
    def make_variable(kind: type, /, *args: object, **kwargs: object) -> object:
        frame = sys._getframe(1)
        variable = not_compiled_itself(trampoline_for(frame))(type.__call__, (kind, *args), kwargs)
        if isinstance(variable, Tensor) and args:
            wrapped(variable, args[0], frame)
        return variable

    patches.set(Patch.NEW_PARAMETERS, parameter_made)
    patches.set(Patch.NEW_VARIABLES, make_variable)


def total(tensor: Tensor) -> Norm | None:
    """The sum of its floating-point values, which is finite only if they all are."""
    dtype = tensor.dtype
    if dtype not in _SUMMED_AS_THEY_ARE and dtype not in _HALVES:
        return None
    if (
        type(tensor) is Tensor
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (
            tensor.is_nested
            or private.dispatch_modes()
            or private.profiler_is_on()
            or private.is_wrapped(tensor)
        )
    ):
        try:
            if tensor.dim() == 1 and tensor.numel() <= _FEW:
                return sum(tensor.tolist(), 0.0)
            if dtype in _SUMMED_AS_THEY_ARE and not tensor.is_neg():
                return tensor.detach().sum().item()
        except RuntimeError:
            pass  # It has no storage of its own, like the batched tensors of `gradcheck`.
    with unwatched():
        values = dense_values(tensor)
        if values is None or (values.is_cuda and torch.cuda.is_current_stream_capturing()):
            return None
        found = _sum(values)
        return found.item() if found.is_cpu else found


def _sum(values: Tensor) -> Tensor:
    dtype = torch.float32 if values.dtype in _HALVES else values.dtype
    # Only these devices widen half precision as they read it. The others would widen a copy.
    if (dtype is values.dtype or values.is_cuda or values.is_xpu) and not values.is_neg():
        return values.sum(dtype=dtype)
    values, repeats = compact(values)
    first, *others = pieces(values)
    found = first.sum(dtype=dtype)
    for piece in others:
        found += piece.sum(dtype=dtype)
    return found if repeats == 1 else found * repeats


def _host_values(tensor: Tensor) -> Tensor | None:
    if not is_readable(tensor) or not tensor.is_cpu or tensor.is_complex() or tensor.is_quantized:
        return None
    return dense_values(tensor)


def count_nonfinite(tensor: Tensor) -> tuple[int, int] | None:
    """How many of its values are NaN, and how many are infinite."""
    with unwatched():
        values = _host_values(tensor)
        return None if values is None else _count_nonfinite(values)


def _count_nonfinite(values: Tensor) -> tuple[int, int]:
    values, repeats = compact(values)
    nans = infinities = 0
    for piece in pieces(values):
        numbers = piece.float() if piece.itemsize == 1 else piece  # Float8 has few kernels.
        if not numbers.sum().isfinite():
            nans += int(numbers.isnan().count_nonzero())
            infinities += int(numbers.isinf().count_nonzero())
    return nans * repeats, infinities * repeats


def value_ranges(tensors: Sequence[Tensor]) -> tuple[tuple[float, float], ...]:
    ranges = []
    with unwatched():
        for tensor in tensors:
            values = _host_values(tensor)
            if values is None:
                return ()
            if values.numel() and values.dtype is not torch.bool:
                ranges.append(_range(values))
    return tuple(ranges)


def _range(values: Tensor) -> tuple[float, float]:
    ends = [float(end) for piece in pieces(compact(values)[0]) for end in piece.double().aminmax()]
    return (math.nan, math.nan) if any(map(math.isnan, ends)) else (min(ends), max(ends))


def has_unbounded_slope(node: Any) -> bool:
    """For a power. Reading a saved number unpacks no tensor."""
    if type(node).__name__ != "PowBackward0":
        return True
    exponent = node._saved_exponent
    return isinstance(exponent, complex) or not 1 <= exponent < math.inf


def input_node(tensor: object) -> object:
    """The node whose incoming gradient `autograd.grad` returns, unless the input is a leaf."""
    return tensor.grad_fn if isinstance(tensor, Tensor) else getattr(tensor, "node", None)
