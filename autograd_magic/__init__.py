"""See inside PyTorch's backward() from Jupyter and IPython.

Names load on first use, so that `%load_ext autograd_magic` imports neither torch nor matplotlib.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .version import __version__ as __version__

if TYPE_CHECKING:
    from IPython.core.interactiveshell import InteractiveShell

    from .engine.simulated import simulate_devices
    from .model import DroppedPasses, Finding, Handoff, Location, Node, Pass, Thread, TraceFileError
    from .recording import Recording, record
    from .trace import Trace, load

__all__ = [
    "DroppedPasses",
    "Finding",
    "Handoff",
    "Location",
    "Node",
    "Pass",
    "Recording",
    "Thread",
    "Trace",
    "TraceFileError",
    "load",
    "record",
    "simulate_devices",
]

_HOMES = {
    "Recording": "recording",
    "record": "recording",
    "Trace": "trace",
    "load": "trace",
    "simulate_devices": "engine.simulated",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'model')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load_ipython_extension(shell: "InteractiveShell") -> None:
    from .magics import register

    register(shell)


def unload_ipython_extension(shell: "InteractiveShell") -> None:
    from .magics import unregister

    unregister(shell)
