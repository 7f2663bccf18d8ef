"""Says what an exit status means."""

import signal

_SIGNALS = {
    "SIGSEGV": "a segmentation fault: native code touched memory that was not its own",
    "SIGABRT": "an abort: native code gave up, often on a failed assertion or a corrupt heap",
    "SIGBUS": "a bus error: often shared memory or a mapped file that ran out of room",
    "SIGILL": "an illegal instruction: often a build that this processor cannot run",
    "SIGFPE": "an arithmetic fault: often an integer division by zero",
    "SIGKILL": "a kill from outside: often the system, when it runs out of memory",
    "SIGTERM": "a request from outside to end",
}
_WINDOWS = {
    0xC0000005: "an access violation: native code touched memory that was not its own",
    0xC000001D: _SIGNALS["SIGILL"],
    0xC0000094: "an integer division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000135: "a DLL that could not be found",
    0xC000013A: "a Ctrl-C",
    0xC0000374: "a corrupt heap",
    0xC0000409: "a fast fail: an abort, or an overrun buffer on the stack",
}


def describe_exit(status: int) -> str:
    """Explains a `subprocess` return code. A Windows code may come signed or unsigned."""
    if -256 < status < 0:
        name = next(
            (known.name for known in signal.Signals if known == -status), f"signal {-status}"
        )
        return f"{name} ({_SIGNALS[name]})" if name in _SIGNALS else name
    code = status & 0xFFFFFFFF
    if code >= 0x80000000:
        return f"0x{code:08X}" + (f" ({_WINDOWS[code]})" if code in _WINDOWS else "")
    return f"exit status {status} (something ended the process without an exception)"
