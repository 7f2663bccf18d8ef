"""Leaves no `GradScaler` in the middle of a step.

Between `unscale_` and `update`, a scaler remembers that it has unscaled. If a stop cuts the step
short there, the next step applies its gradients still scaled, or raises.
"""

import functools
import threading
import weakref
from typing import Any

from torch.amp import GradScaler

from . import private
from .patches import Patch, Patches
from .tensors import unwatched

_Scalers = weakref.WeakValueDictionary[int, Any]


class OpenScalers:
    def __init__(self) -> None:
        self._local = threading.local()

    def watch(self, patches: Patches) -> None:
        if not private.has(private.Feature.SCALERS):
            return
        check = GradScaler._check_scale_growth_tracker  # `unscale_` and `step` begin with it.

        @functools.wraps(check)
        def noting_scaler(scaler: Any, *args: Any, **kwargs: Any) -> Any:
            self._used_by_this_thread()[id(scaler)] = scaler
            return check(scaler, *args, **kwargs)

        self._local = threading.local()
        patches.set(Patch.SCALERS, noting_scaler)

    def _used_by_this_thread(self) -> _Scalers:
        used: _Scalers = vars(self._local).setdefault("used", _Scalers())
        return used

    def end_steps(self) -> set[str]:
        """Of this thread's scalers. Returns what was done: "updated", "reset", both or neither."""
        done = set()
        for scaler in list(self._used_by_this_thread().values()):
            states = scaler._per_optimizer_states
            stages = {state["stage"].name for state in states.values()}
            # A sharded scaler's own `update` would wait for ranks that were not stopped.
            if "STEPPED" in stages and type(scaler).update is GradScaler.update:
                with unwatched():
                    scaler.update()
                done.add("updated")
            elif stages:
                states.clear()
                done.add("reset")
        return done
