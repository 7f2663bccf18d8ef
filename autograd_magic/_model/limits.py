"""How much a file of a given size may describe. `docs/trace-format.md` lists the limits.

No fixed limit would both stop a zip bomb and admit the largest recordings. But a recording has
new numbers for every node, which no compression removes, so its file grows with its graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from .errors import TraceFileError
from .text import MAX_MESSAGE_LENGTH
from .trace_data import TraceData

_STEP = 2**20
_MAX_SEARCHED = 2 * 10**9


@dataclass(frozen=True)
class Limit:
    noun: str
    in_any_file: int
    per_byte: float

    def most(self, file_bytes: int) -> int:
        return self.in_any_file + int(self.per_byte * file_bytes)

    def check(self, count: int, file_bytes: int) -> None:
        if count > (most := self.most(file_bytes)):
            raise TraceFileError(
                f"it holds over {most:,} {self.noun}, which is too much for a file of "
                f"{file_bytes:,} bytes. If it is compressed and you trust it, unpack it first"
            )


TEXT = Limit("bytes of text", 64 * 2**20, 64)
_VALUES = Limit("values", 8_000_000, 12)
_KEYS = Limit("keys", 500_000, 2)
_CONTAINERS = Limit("lists and objects", 2_000_000, 2)
_PASSES = Limit("passes", 5_000, 1 / 8)
_NODES = Limit("nodes", 20_000, 1)
_DIMENSIONS = Limit("dimensions", 8_000_000, 12)
_TEXT_PER_CONTAINER = 8


def check_document(document: str, file_bytes: int) -> None:
    """Checks the JSON's size before parsing, which takes twenty times the memory of `[],[],[]`."""
    values = keys = containers = 0
    for part in _outside_strings(document):
        values += part.count(",")
        keys += part.count(":")
        containers += part.count("[") + part.count("{")
        if containers > _CONTAINERS.in_any_file + len(document) // _TEXT_PER_CONTAINER:
            raise TraceFileError("it holds more lists and objects than a trace of its length can")
        _CONTAINERS.check(containers, file_bytes)
        _VALUES.check(values, file_bytes)
        _KEYS.check(keys, file_bytes)


def _outside_strings(document: str) -> Iterator[str]:
    document = document.replace("\\\\", "").replace('\\"', "")
    inside = 0
    for start in range(0, len(document), _STEP):
        parts = document[start : start + _STEP].split('"')
        yield "".join(parts[inside::2])
        inside = (inside + len(parts) - 1) % 2


def check_trace(trace: TraceData, file_bytes: int) -> None:
    """Checks the amounts that are cheap to read, but costly to show."""
    _PASSES.check(len(trace.passes), file_bytes)
    _NODES.check(sum(len(run.nodes) for run in trace.passes), file_bytes)
    gradients = (specs for run in trace.passes for specs in run.columns.gradients if specs)
    shapes = (spec.shape for specs in gradients for spec in specs if spec and spec.shape)
    _DIMENSIONS.check(sum(map(len, shapes)), file_bytes)
    # Each message is searched for the path of each source.
    errors = (run.error or "" for run in trace.passes)
    messages = [*trace.notices, *(finding.message for finding in trace.findings), *errors]
    searched = sum(min(len(message), MAX_MESSAGE_LENGTH) + 20 for message in messages)
    if searched * len(trace.sources) > _MAX_SEARCHED:
        raise TraceFileError("it holds more sources and messages than a recording can")
