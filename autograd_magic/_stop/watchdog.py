"""The guard's one thread: it keeps time while the cell's thread is busy."""

import queue
import threading
from collections.abc import Callable


class Watchdog:
    def __init__(self, tick: Callable[[], float]) -> None:
        """`tick` returns how many seconds may pass before it is called again."""
        self._tick = tick
        # Unlike an Event, this may be used from a signal handler.
        self._orders: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="autograd_magic", daemon=True)
        # The marks by which debugpy and PyCharm leave a thread out of their list and their pauses.
        vars(self._thread).update(pydev_do_not_trace=True, is_pydev_daemon_thread=True)

    def start(self) -> None:
        self._thread.start()

    def wake(self) -> None:
        self._orders.put(True)

    def stop(self) -> None:
        self._orders.put(False)
        if self._thread.is_alive():
            self._thread.join()

    def _run(self) -> None:
        while True:
            try:
                if not self._orders.get(timeout=self._tick()):
                    return
            except queue.Empty:
                continue
