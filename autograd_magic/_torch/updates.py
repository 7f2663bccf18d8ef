"""Recognises, on a stack, the parts of torch that must not be left half done.

They are known by name and module. So a compiled copy counts, as does an override in another of
torch's classes, and a function that some version of torch lacks costs nothing.
"""

import dis
import inspect
from dataclasses import dataclass
from functools import partial
from types import CodeType, FrameType, FunctionType, MethodType
from typing import Any

import torch

from .._process.interpreter import Stack

STEP = "optimizer.step()"
_SCALERS = ("torch.amp.grad_scaler", "torch.distributed.fsdp.sharded_grad_scaler")
_SWITCHED_WHEN_MADE = ("torch.autograd.grad_mode", "torch.autograd.anomaly_mode")
_OPTIMIZERS = ("torch.optim", "torch.distributed.optim")
_FUNCTIONAL_OPTIMIZERS = """
    adadelta adafactor adagrad adam adamax adamw asgd muon nadam radam rmsprop rprop sgd sparse_adam
"""


@dataclass(frozen=True)
class _Kind:
    modules: tuple[str, ...]
    """Each includes its submodules. An empty tuple matches any module."""
    functions: str
    label: str = "{}()"
    is_open_ended: bool = False


_KINDS = (
    _Kind(("torch.optim.lr_scheduler",), "step _update_lr", "scheduler.step()"),
    _Kind(("torch.optim.lr_scheduler",), "__init__", "the making of the scheduler"),
    _Kind(_OPTIMIZERS, "step", STEP),
    _Kind(("torch.optim.optimizer",), "wrapper", STEP),  # Around the step of every subclass.
    _Kind(_OPTIMIZERS, _FUNCTIONAL_OPTIMIZERS),
    _Kind(_OPTIMIZERS, "add_param_group update_parameters ema_update swa_update"),
    _Kind(_OPTIMIZERS, "update_bn", is_open_ended=True),
    _Kind(_SCALERS, "step update", "scaler.{}()"),
    _Kind(_SCALERS, "unscale_"),
    _Kind(_SCALERS, "_lazy_init_scale_growth_tracker", "scaler.scale()"),
    _Kind(("torch",), "zero_grad load_state_dict clip_grad_norm_ clip_grad_value_ swap_tensors"),
    _Kind(("torch",), "reset_parameters _reset_parameters reset_running_stats flatten_parameters"),
    _Kind(("torch",), "_apply", "the module's conversion"),
    _Kind(("torch.nn.modules",), "requires_grad_ train convert_sync_batchnorm"),
    _Kind(("torch.nn.modules",), "_infer_parameters", "the lazy module's initialisation"),
    _Kind(("torch",), "initialize_parameters replace_all_batch_norm_modules_"),
    _Kind(("torch.nn.modules.module", "torch.distributed.fsdp"), "apply", is_open_ended=True),
    _Kind(("torch.nn.utils",), "_clip_grads_with_norm_", "clip_grads_with_norm_()"),
    _Kind(
        ("torch.nn.utils",),
        """
        vector_to_parameters apply remove global_unstructured
        register_parametrization remove_parametrizations transfer_parametrizations_and_params
        orthogonal weight_norm remove_weight_norm spectral_norm remove_spectral_norm
        convert_conv2d_weight_memory_format convert_conv3d_weight_memory_format
        """,
    ),
    _Kind(("torch.nn.utils.stateless",), "_reparametrize_module", "functional_call()"),
    _Kind(("torch.ao.pruning",), "prepare step squash_mask prune convert"),
    _Kind(("torch.ao.quantization",), "prepare prepare_qat convert quantize_dynamic"),
    _Kind(("torch.ao.quantization",), "fuse_modules fuse_modules_qat"),
    _Kind(("torch.ao.quantization",), "quantize quantize_qat", is_open_ended=True),
    _Kind(("torch.autograd.gradcheck",), "_compute_numerical_gradient", "gradcheck's trial step"),
    _Kind(
        ("torch.distributed",),
        """
        average_parameters _sync_module_states load
        set_state_dict set_model_state_dict set_optimizer_state_dict
        """,
        is_open_ended=True,
    ),
    # Overrides, in a library or in the user's own code.
    _Kind((), "zero_grad load_state_dict reset_parameters", is_open_ended=True),
)
_BY_FUNCTION: dict[str, list[_Kind]] = {}
for _kind in _KINDS:
    for _function in _kind.functions.split():
        _BY_FUNCTION.setdefault(_function, []).append(_kind)


@dataclass(frozen=True)
class Update:
    """A running call that writes many weights, gradients or parts of an optimizer's state."""

    frame: FrameType
    name: str
    is_open_ended: bool
    """It waits for the user's code or data, so it may never end."""


def _is_within(frame: FrameType, modules: tuple[str, ...]) -> bool:
    home = f"{frame.f_globals.get('__name__')}."
    return any(home.startswith(f"{module}.") for module in modules)


def _update_at(frame: FrameType) -> Update | None:
    function = frame.f_code.co_name
    for kind in _BY_FUNCTION.get(function, ()):
        if not kind.modules or _is_within(frame, kind.modules):
            return Update(frame, kind.label.format(function), kind.is_open_ended)
    return None


def running_updates(stack: Stack) -> list[Update]:
    """The updates on the stack, outermost first."""
    return list(filter(None, map(_update_at, reversed(stack))))


def is_switching_mode(stack: Stack) -> bool:
    """Whether it is entering or leaving `no_grad` or `autocast`, which an exception leaves on."""
    for position, frame in enumerate(stack):
        if frame.f_code.co_name == "__init__" and _is_within(frame, _SWITCHED_WHEN_MADE):
            return True
        if frame.f_code.co_name in ("__enter__", "__exit__"):
            if position == 0 and "gen" in frame.f_code.co_names:
                return True  # Just before or after `contextlib` runs a generator.
            # With `contextlib`, it is the generator or the `with` statement that is torch's.
            reach = int(_is_within(frame, ("contextlib",)))
            nearby = stack[max(0, position - reach) : position + reach + 1]
            if any(_is_within(other, ("torch",)) for other in nearby):
                return True
    return False


def is_about_to_enter_mode(stack: Stack) -> bool:
    """Whether it is between `set_grad_enabled(False)`, which acts at once, and its `with`."""
    if not stack or (torch.is_grad_enabled() and not torch.is_anomaly_enabled()):
        return False
    frame = stack[0]
    coming = (x.opname for x in dis.get_instructions(frame.f_code) if x.offset > frame.f_lasti)
    first, second = next(coming, ""), next(coming, "")
    return first in ("SETUP_WITH", "BEFORE_WITH") or (first, second) == ("COPY", "LOAD_SPECIAL")


def forget_unfinished_searches(stack: Stack) -> bool:
    """Clears the state of an LBFGS in mid-step, which is consistent only once the step ends."""
    was_searching = False
    for variables in (u.frame.f_locals for u in running_updates(stack) if u.name == STEP):
        if (
            isinstance(optimizer := variables.get("self"), torch.optim.LBFGS)
            and "loss" in variables
        ):
            optimizer.state.clear()
            was_searching = True
    return was_searching


def _closures(updates: list[Update]) -> list[Any]:
    found = []
    for variables in (update.frame.f_locals for update in updates if update.name == STEP):
        found += [*variables.get("args", ())[1:], *variables.get("kwargs", {}).values()]
        found.append(variables.get("closure"))
    return list(filter(callable, found))


def takes_closure(updates: list[Update]) -> bool:
    """Whether a step has a closure. As `is_in_closure`, it may read only this thread's frames."""
    return bool(_closures(updates))


def _code_of(closure: Any) -> CodeType | None:
    while isinstance(closure, partial):
        closure = closure.func
    if not isinstance(closure, FunctionType | MethodType):
        closure = type(closure).__call__
    # The code of a decorator such as `enable_grad` is shared with all else that it wraps.
    return getattr(inspect.unwrap(closure), "__code__", None)


def is_in_closure(stack: Stack) -> bool:
    """Whether the stack is in the closure of a step, and in no update that the closure began."""
    codes = [_code_of(closure) for closure in _closures(running_updates(stack))]
    for frame in stack:
        if _update_at(frame):
            break
        if any(frame.f_code is code for code in codes):
            return True
    return False
