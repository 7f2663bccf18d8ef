"""Makes breakpoints hit on the engine's threads, which no debugger follows by itself."""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from threading import get_native_id
from typing import Any

from .._process.debuggers import (
    attached_pydevd,
    bridged_threads,
    pdb_behind,
    pydevd_follows_all_threads,
)
from .._process.identity import python_threads
from .._runtime.described import DescribedPass
from .._runtime.session import Plugin, Session
from .._torch import device_threads
from .._torch.live_pass import Gradients, LivePass, PassWatcher
from .._torch.patches import Patch, Patches

NewDebugger = Callable[[], Any]


class _Handover:
    """Puts the current thread under the debugger that a pass's caller is under."""

    def __init__(self, pydevd: Any, tracer: Any) -> None:
        self._pydevd, self._tracer = pydevd, tracer

    @classmethod
    def if_debugging(cls) -> "_Handover | None":
        pydevd = None if pydevd_follows_all_threads() else attached_pydevd()
        tracer = sys.gettrace()
        return cls(pydevd, tracer) if pydevd or pdb_behind(tracer) else None

    def begin(self) -> None:
        native_id = get_native_id()
        if native_id in bridged_threads or native_id in python_threads():
            return
        bridged_threads.add(native_id)
        if pdb_behind(self._tracer):
            sys.settrace(self._tracer)
        else:
            threading.current_thread()  # pydevd follows only threads that `threading` knows.
            sys.modules["pydevd"].settrace(suspend=False)

    def end(self) -> None:
        if get_native_id() in bridged_threads:
            bridged_threads.discard(get_native_id())
            if pdb_behind(self._tracer):
                sys.settrace(None)
            else:
                self._pydevd.disable_tracing()


class _BridgedPass(PassWatcher):
    def __init__(
        self, described: DescribedPass, passes: dict[LivePass, "_BridgedPass"], handover: _Handover
    ) -> None:
        self._live, self._passes, self.handover = described.live, passes, handover
        parent = passes.get(self._live.parent) if self._live.parent else None
        self._is_outermost = parent is None
        self._devices: set[str] = parent._devices if parent else set()
        self._remaining = len(self._live.graph.nodes)
        self._took_pool_thread = False
        # A tensor's hook runs before its node's, so a device thread must be ready beforehand.
        if self._is_outermost and self._live.call.native_caller is None:
            device_threads.visit(described.threaded_devices, handover.begin)
        self._devices |= described.threaded_devices
        passes[self._live] = self
        self.before_node, self.after_node = self._node_begins, self._node_ends

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        if get_native_id() not in bridged_threads:
            self.handover.begin()
            self._took_pool_thread = not self._devices

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        self._remaining -= 1
        if self._took_pool_thread and not self._remaining:
            self.handover.end()  # Nothing can be sent to a pool thread later.

    def finish(self, error: BaseException | None) -> None:
        del self._passes[self._live]
        if not self._passes:
            device_threads.visit(self._devices, self.handover.end)


_with_prompts: list[NewDebugger] = []
"""Those of the bridges that are open and can start a debugger."""


def _take_over_breakpoint(session: Session, patches: Patches) -> None:
    usual = sys.breakpointhook

    def on_breakpoint(*args: Any, **kwargs: Any) -> None:
        if not _with_prompts:
            usual(*args, **kwargs)
        elif os.environ.get("PYTHONBREAKPOINT") != "0":
            _with_prompts[-1]().set_trace(sys._getframe(1))

    patches.set(Patch.BREAKPOINT, on_breakpoint)


class DebuggerBridge(Plugin):
    name = "debugger"

    def __init__(self, new_debugger: NewDebugger | None = None) -> None:
        self._new_debugger = new_debugger and partial(new_debugger)  # This bridge's own object.
        self._passes: dict[LivePass, _BridgedPass] = {}

    def joined(self, session: Session) -> None:
        """In ipykernel debugpy owns `breakpoint()`, which then does nothing without a client."""
        owner = getattr(sys.breakpointhook, "__module__", None) or ""
        is_idle = owner.startswith(("debugpy", "pydevd", __name__)) and not attached_pydevd()
        if self._new_debugger is not None and is_idle:
            _with_prompts.append(self._new_debugger)
            session.patch_once(_take_over_breakpoint)

    def leaving(self, session: Session) -> None:
        if self._new_debugger in _with_prompts:
            _with_prompts.remove(self._new_debugger)

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        parent = self._passes.get(described.live.parent) if described.live.parent else None
        handover = parent.handover if parent else _Handover.if_debugging()
        return [_BridgedPass(described, self._passes, handover)] if handover else []
