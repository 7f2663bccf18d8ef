"""The child's first step: make sure that it dies with the kernel."""

import contextlib
import ctypes
import os
import signal
import sys
import threading

_PR_SET_PDEATHSIG = 1


def tie_to_parent() -> None:
    """Exits when standard input closes. The parent holds it open and never writes to it."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)

    def wait() -> None:
        os.read(lifeline, 1)
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)  # Our own group, which has the cell's children too.
        os._exit(1)

    threading.Thread(target=wait, name="autograd_magic lifeline", daemon=True).start()
    if sys.platform == "linux":
        # That thread needs the GIL, which a stuck extension may never give up.
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
