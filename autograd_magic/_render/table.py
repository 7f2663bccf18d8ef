"""Every node of a trace as a pandas DataFrame."""

from functools import cache
from typing import Any

from .._model import TraceData
from .._model.columns import COLUMNS

_INDEXES = ("pass_index", "pass_number", "node")
_DTYPES = {name: stored.dtype for name, stored in COLUMNS.items() if stored.dtype}
_LEFTMOST = ("name", "ran", "module", "parameter", "region")
_AS_RECORDED = (*dict.fromkeys([*_LEFTMOST, *_DTYPES]), "device", "shapes", "dtypes")
_TEXTS = (*(n for n in _DTYPES if _DTYPES[n] == "object"), "device", "thread", "file", "code")
_MAX_COPIED = 1000
"""pandas' own type for text may copy a string into every row that shares it."""


def as_dataframe(trace: TraceData) -> Any:
    try:
        import pandas as pd
    except ImportError:
        raise ImportError("to_dataframe() needs pandas: run `pip install pandas`.") from None

    lengths = [0]

    @cache
    def encodable(text: str | None) -> str | None:
        """Escapes lone surrogates, which neither Arrow nor a kernel's messages can hold."""
        lengths.append(len(text or ""))
        return text and text.encode(errors="backslashreplace").decode()

    rows = [
        (
            index,
            run.number,
            node.index,
            *(getattr(node, name) for name in _AS_RECORDED),
            node.thread and node.thread.name,
            *((at.file, at.line, at.text) if (at := node.location) else (None, None, None)),
        )
        for index, run in enumerate(trace.passes)
        for node in run.nodes
    ]
    names = [*_INDEXES, *_AS_RECORDED, "thread", "file", "line", "code"]
    frame = pd.DataFrame(rows, columns=names, dtype=object)
    for name in _TEXTS:
        frame[name] = pd.Series(list(map(encodable, frame[name])), dtype=object)
    inferred = [*_INDEXES, *(_TEXTS if max(lengths) <= _MAX_COPIED else ())]
    frame[inferred] = frame[inferred].infer_objects()
    # pandas writes both as NaN, and a NaN gradient must not be taken for an unmeasured one.
    frame["grad_is_nan"] = [
        None if norm is None else norm != norm
        for run in trace.passes
        for norm in run.columns.grad_norm
    ]
    dtypes = {name: dtype for name, dtype in _DTYPES.items() if name not in _TEXTS}
    return frame.astype({**dtypes, "line": "Int64", "grad_is_nan": "boolean"})
