"""Values that many nodes share are written once, and referred to by number."""

import math
from collections.abc import Iterable
from typing import Any

from ..._analysis.totals import Total
from ..._model import Location, TensorSpec, Thread
from ..._model.encode import Table

Json = dict[str, Any]


class Tables:
    def __init__(self) -> None:
        self.strings = Table[str]()
        self.locations = Table[Location]()
        self.specs = Table[TensorSpec]()
        self.threads = Table[Thread]()


def rounded(value: Any) -> Any:
    """Numbers to five digits, also in lists and dictionaries. NaN and infinities become text."""
    if isinstance(value, float):
        if not math.isfinite(value):
            return str(value)
        short = float(f"{value:.5g}")
        return short if math.isfinite(short) else value
    if isinstance(value, dict):
        return {name: rounded(item) for name, item in value.items()}
    return list(map(rounded, value)) if isinstance(value, list) else value


def differences(values: Iterable[int | None]) -> list[int | None]:
    """Each number less the one before it. A column that creeps upwards then packs far smaller."""
    result, last = [], 0
    for value in values:
        result.append(None if value is None else value - last)
        last = last if value is None else value
    return result


def total_entry(key: int | None, total: Total) -> Json:
    return {
        "key": key,
        "nodes": total.nodes,
        "host": total.host_ns,
        "device": total.device_ns,
        "saved": total.saved_bytes,
    }
