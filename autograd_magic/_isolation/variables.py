"""Copies the variables that a cell needs to the child."""

import importlib
import io
import marshal
import pickle
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import CodeType, ModuleType, SimpleNamespace
from typing import IO, Any

import cloudpickle
import torch
from IPython.core.error import UsageError

from .._torch.gradients import has_tensor_hooks
from .._torch.optimizers import has_optimizer_hooks, is_pickled_in_part, reduced_whole
from . import process_state
from .used_names import mentioned, needed

_SHELL_BUILTINS = {"get_ipython", "exit", "quit", "open", "display", "In", "Out"}


def _child_namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


class _Namespace:
    """Unpickles as the child's namespace, so copied functions see what the cell assigns."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _child_namespace, ()


def _with_gradient(rebuild: Any, arguments: tuple[Any, ...], gradient: torch.Tensor) -> Any:
    tensor = rebuild(*arguments)
    tensor.grad = gradient
    return tensor


def _lost_in_copying(value: object) -> list[str]:
    if isinstance(value, torch.optim.Optimizer):
        return ["the hooks of an optimizer"] if has_optimizer_hooks(value) else []
    if not isinstance(value, torch.Tensor):
        return []
    if not value.is_leaf:
        return [f"the graph behind a tensor of shape {list(value.shape)}, so no gradient passes it"]
    return ["the hooks of a tensor"] if has_tensor_hooks(value) else []


def _dump(variables: dict[str, Any], namespace: dict[str, Any], file: IO[bytes]) -> set[str]:
    """Pickles the variables, and returns a description of each thing that was left out."""
    losses: set[str] = set()

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.globals_ref[id(namespace)] = _Namespace()

        def reducer_override(self, value: Any) -> Any:
            losses.update(_lost_in_copying(value))
            if isinstance(value, torch.Tensor) and value.is_leaf and value.grad is not None:
                return _with_gradient, (*value.__reduce_ex__(self.proto)[:2], value.grad)
            if is_pickled_in_part(value):
                return reduced_whole(value)
            if isinstance(value, CodeType):
                return marshal.loads, (marshal.dumps(value),)  # cloudpickle drops the file's name.
            return super().reducer_override(value)

    # Through torch, which keeps views on one storage and writes it without another copy.
    module = SimpleNamespace(Pickler=Pickler, __name__="cloudpickle")
    torch.save(variables, file, pickle_module=module, pickle_protocol=pickle.HIGHEST_PROTOCOL)
    return losses


class _Discard(io.RawIOBase):
    def write(self, data: Any) -> int:
        return len(data)


def _why_not_copyable(name: str, value: object, namespace: dict[str, Any]) -> str | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _dump({name: value}, namespace, _Discard())  # type: ignore[arg-type]
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def _has_grad_fn(value: object) -> bool:
    items = list(value.values()) if isinstance(value, dict) else value
    members = items if isinstance(items, list | tuple) else [value]
    return any(isinstance(member, torch.Tensor) and not member.is_leaf for member in members)


def _refuse(problems: dict[str, str]) -> None:
    if problems:
        reasons = "; ".join(f"`{name}` ({reason})" for name, reason in sorted(problems.items()))
        raise UsageError(f"--isolate cannot copy {reasons}. Create it inside the cell instead.")


def _submodules(variables: dict[str, Any], names: set[str]) -> list[str]:
    """The submodules that the child must import: after `import a.b`, the variable is only `a`."""
    roots = [f"{v.__name__}." for v in variables.values() if isinstance(v, ModuleType)]
    return [
        module
        for module in list(sys.modules)
        if any(
            module.startswith(r) and names.issuperset(module[len(r) :].split(".")) for r in roots
        )
    ]


def save_variables(
    path: Path, statements: Sequence[CodeType], namespace: dict[str, Any], local_ns: dict[str, Any]
) -> None:
    sure, maybe = needed(statements)
    visible = {**namespace, **local_ns}
    names = {n for n in (sure | maybe) - _SHELL_BUILTINS if n in visible and not n.startswith("__")}
    with_grad_fn = {name for name in names if _has_grad_fn(visible[name])}
    reason = "it is the result of earlier ops, whose graph cannot leave this process"
    _refuse(dict.fromkeys(with_grad_fn & sure, reason))
    variables = {name: visible[name] for name in sorted(names - with_grad_fn)}

    def write() -> None:
        extras = {
            "state": process_state.read(),
            "imports": _submodules(variables, mentioned(statements)),
        }
        with path.open("wb") as file:
            losses = _dump({"variables": variables, **extras}, namespace, file)
        if losses:
            print(f"--isolate could not copy {'; '.join(sorted(losses))}.", file=sys.stderr)

    try:
        write()
    except Exception:
        reasons = {name: _why_not_copyable(name, v, namespace) for name, v in variables.items()}
        problems = {name: reason for name, reason in reasons.items() if reason}
        _refuse({name: reason for name, reason in problems.items() if name in sure})
        variables = {name: value for name, value in variables.items() if name not in problems}
        write()


def load_variables(path: Path) -> None:
    """Unpickles them in the child. The parent wrote the file, in a folder private to the user."""
    content = torch.load(path, weights_only=False)
    path.unlink()
    for module in content["imports"]:
        importlib.import_module(module)
    _child_namespace().update(content["variables"])
    process_state.apply(content["state"])
