"""Catches passes that C++ code starts, which never reach the engine proxy.

Such a pass still fires hooks that were attached beforehand. So while a library that could start
one is loaded, each op's result gets a hook, and the first to fire outside a known pass sets up the
usual watching from there.
"""

import sys
import threading
from collections.abc import Iterable
from functools import partial
from types import FrameType
from typing import Any

import torch
from torch.autograd import Variable
from torch.autograd.graph import GradientEdge

from .._process.interpreter import thread_stack, without_collections
from . import private
from .compiled import never_compiled
from .deep_graphs import SAFE_DEPTH, make_safe_to_free
from .faults import Report, report_errors
from .graph import RawNode
from .live_pass import EngineCall, Gradients, current_pass
from .modes import remove_quiet_modes
from .proxy import Watch, Watching


class _EndCallback:
    """Ends the watching. The engine calls it if the pass succeeds, and only drops it if not."""

    def __init__(self, watching: Watching) -> None:
        self._watching = watching

    def __call__(self) -> None:
        self._watching.end(None)

    def __del__(self) -> None:
        self._watching.end(RuntimeError("The error went to the C++ code that started the pass."))


class NativePassTrap:
    def __init__(self, watch: Watch, report: Report) -> None:
        self._watch, self._report = watch, report
        self._handles: dict[int, Any] = {}
        self._prune_at = SAFE_DEPTH

    def install(self, nodes: Iterable[RawNode]) -> None:
        for node in nodes if private.has(private.Feature.NATIVE_PASSES) else ():
            handle = node.register_prehook(self._on_first_hook)
            self._handles[id(handle)] = handle
            if len(self._handles) > self._prune_at:
                self._forget_dead_nodes()
            if self._prune_at > SAFE_DEPTH:  # So many nodes are alive at once that it may be deep.
                make_safe_to_free(node)

    def _forget_dead_nodes(self) -> None:
        for key, handle in list(self._handles.items()):
            if handle.hooks_dict_ref() is None:
                self._handles.pop(key, None)
        self._prune_at = max(SAFE_DEPTH, 2 * len(self._handles))

    def remove(self) -> None:
        while self._handles:
            self._handles.popitem()[1].remove()

    @never_compiled
    def _on_first_hook(self, gradients: Gradients) -> None:
        if current_pass() is not None:
            return
        watching = Watching(self._report)
        with report_errors(self._report, "a pass that C++ code started"):
            # The engine lends its caller's modes to each node, and ours knows whose it is.
            caller = next(iter(remove_quiet_modes()), None)
            ident = caller.thread_ident if caller else threading.get_ident()
            slot = next((i for i, gradient in enumerate(gradients) if gradient is not None), 0)
            call = EngineCall(
                [GradientEdge(private.current_node(), slot)],
                retain_graph=private.task_keeps_graph(),
                create_graph=torch.is_grad_enabled(),
                inputs=(),
                accumulates=True,
                native_caller=ident,
            )
            Variable._execution_engine.queue_callback(_EndCallback(watching))
            # The caller's frames are walked, and it may be running nodes of its own.
            without_collections(partial(watching.begin, call, self._watch, _frame_of(ident)))
        if watching.run is not None:
            watching.run.join_running_task(gradients, watching.end)


def _frame_of(ident: int) -> FrameType:
    return sys._getframe(1) if ident == threading.get_ident() else thread_stack(ident)[0]
