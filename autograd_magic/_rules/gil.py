"""`gil-held`: C++ code that called the engine while holding the GIL."""

from .._model import Finding, Location
from .._torch.error_messages import GIL_HELD
from .registry import Rank, declare

KIND = declare("gil-held", Rank.PROCESS)

_MESSAGE = (
    "C++ code called here started a backward pass while holding Python's global interpreter lock. "
    "The engine refuses, because its threads need that lock to run hooks and would wait for ever."
)

WITH_PYBIND11 = """\
#include <pybind11/pybind11.h>  // declares gil_scoped_release

{
  pybind11::gil_scoped_release no_gil;
  loss.backward();
}"""

# Not Py_BEGIN_ALLOW_THREADS, which would not take the lock back if backward threw.
WITH_C_API = """\
#include <Python.h>

PyThreadState* saved = PyEval_SaveThread();
try {
  loss.backward();
} catch (...) {
  PyEval_RestoreThread(saved);
  throw;
}
PyEval_RestoreThread(saved);"""

_FIX = f"""\
Release the lock around the call. With pybind11, which comes with torch:

{WITH_PYBIND11}

Or with Python's C API alone:

{WITH_C_API}"""


def gil_finding(error: BaseException, location: Location | None) -> Finding | None:
    if not isinstance(error, RuntimeError) or not GIL_HELD.search(str(error)):
        return None
    return Finding(KIND, "error", location, _MESSAGE, _FIX)
