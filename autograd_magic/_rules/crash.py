"""`native-crash`: the process that `--isolate` started died in native code."""

from .._model import Finding, Location
from .registry import Rank, declare

KIND = declare("native-crash", Rank.PROCESS)

_FIX = (
    "The fault is in native code, not in your Python. Try this op with other shapes or another "
    "dtype, without its accelerated backend (torch.backends.mkldnn or cudnn), or on another "
    "build of torch. If it persists, report it with the versions in trace.environment."
)


def crash_finding(
    where: str, how: str, forward_line: Location | None, python_line: Location | None
) -> Finding:
    """The parent process asks for it, since the child's rules died with the child."""
    related = {"Python was at": python_line} if python_line and forward_line else {}
    message = f"The process died {where}, with {how}."
    return Finding(KIND, "error", forward_line or python_line, message, _FIX, related)
