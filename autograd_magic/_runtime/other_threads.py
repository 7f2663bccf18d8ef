"""Gets an observer onto other Python threads, and off again.

Only a thread itself can change its stack of modes, so we wait for moments at which it runs
standard-library code: when it starts, takes a pool's task, or wakes from an Event, a Queue or a
Barrier.
"""

import sys
import threading
from collections.abc import Callable
from concurrent.futures import thread as pools
from typing import Any

from .._process.code_objects import calls_user_code
from .._torch.live_pass import is_inside_engine
from .._torch.modes import QuietMode
from .._torch.patches import Patch, Patches
from .sources import Sources


class _Installed:
    """An observer on a thread. It is removed with the thread at the latest.

    A mode left in an exiting thread's state needs the GIL after Python has let the thread go,
    which can abort the process.
    """

    def __init__(self, mode: QuietMode) -> None:
        self.mode = mode
        self.paused_at: int | None = None

    def __del__(self) -> None:
        self.mode.remove()


_this_thread = threading.local()


class OtherThreads:
    def __init__(
        self,
        is_observed: Callable[[], bool],
        observer: Callable[[], QuietMode],
        sources: Sources,
    ) -> None:
        self._is_observed, self._observer, self._sources = is_observed, observer, sources

    def observe(self) -> None:
        """Observes this thread until it next waits, or until its first op after the recording."""
        if not (self._is_observed() or is_inside_engine()):
            _this_thread.installed = _Installed(self._observer())
            _this_thread.installed.mode.install()

    def observe_if_users(self) -> None:
        thread_is_main = threading.get_ident() == threading.main_thread().ident
        if not (thread_is_main or self._is_observed()) and self._sources.innermost(sys._getframe()):
            self.observe()

    def install(self, patches: Patches) -> None:
        threads: Any = threading.Thread
        conditions: Any = threading.Condition
        started, run_task = threads._set_native_id, pools._WorkItem.run
        sleeps, wakes = conditions._release_save, conditions._acquire_restore

        def on_start(thread: Any, *args: Any, **kwargs: Any) -> None:
            started(thread, *args, **kwargs)
            if getattr(thread, "_target", None) is not pools._worker:
                self.observe()

        @calls_user_code
        def on_task(*args: Any) -> None:
            mode = self._observer()
            mode.remove()
            mode.install()
            try:
                run_task(*args)
            finally:
                mode.remove()

        def on_sleep(condition: Any) -> Any:
            if installed := self._installed_here():
                installed.paused_at = installed.mode.remove()
            return sleeps(condition)

        def on_wake(condition: Any, state: Any) -> None:
            wakes(condition, state)
            installed = self._installed_here()
            if installed is None:
                self.observe_if_users()
            elif installed.paused_at is not None:
                installed.mode.install(installed.paused_at)
                installed.paused_at = None

        patches.set(Patch.THREAD_START, on_start)
        patches.set(Patch.POOL_TASKS, on_task)
        patches.set(Patch.THREAD_SLEEP, on_sleep)
        patches.set(Patch.THREAD_WAKE, on_wake)

    def _installed_here(self) -> _Installed | None:
        installed: _Installed | None = getattr(_this_thread, "installed", None)
        return (
            installed
            if installed and self._is_observed() and installed.mode is self._observer()
            else None
        )
