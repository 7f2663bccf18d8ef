"""Sums over nodes. A sum of nothing but unmeasured values is itself `None`."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from .._model import Location, Pass, TraceData

Key = TypeVar("Key", bound=Hashable)
_DEEPEST = 16


@dataclass(frozen=True)
class Total:
    nodes: int
    host_ns: int | None
    device_ns: int | None
    saved_bytes: int | None

    @property
    def cost_ns(self) -> int:
        """What to rank by."""
        return max(self.host_ns or 0, self.device_ns or 0)


def known_sum(values: Iterable[int | None]) -> int | None:
    known = [value for value in values if value is not None]
    return sum(known) if known else None


def total_of(run: Pass, nodes: Sequence[int]) -> Total:
    columns = run.columns
    summed = columns.duration_ns, columns.device_ns, columns.saved_bytes
    return Total(len(nodes), *(known_sum(map(column.__getitem__, nodes)) for column in summed))


def _rows_by(keys: Iterable[Key]) -> dict[Key, list[int]]:
    rows: dict[Key, list[int]] = defaultdict(list)
    last: object = rows
    for index, key in enumerate(keys):
        if key is not last:  # Neighbours mostly share a key, and a location's hash is slow.
            last, its_rows = key, rows[key]
        its_rows.append(index)
    return rows


def _slowest_first(totals: dict[Key, Total]) -> dict[Key, Total]:
    return dict(sorted(totals.items(), key=lambda entry: -entry[1].cost_ns))


def totals_by(run: Pass, keys: Iterable[Key]) -> dict[Key, Total]:
    """One pass's totals for each value of a column, slowest first."""
    return _slowest_first({key: total_of(run, rows) for key, rows in _rows_by(keys).items()})


def recomputation_ns(passes: Iterable[Pass]) -> int | None:
    return known_sum(known_sum(run.columns.recompute_ns) for run in passes)


def module_totals(run: Pass) -> dict[str | None, Total]:
    """Each includes the modules inside it."""
    rows: dict[str | None, list[int]] = defaultdict(list)
    for module, own in _rows_by(run.columns.module).items():
        parts = module.split(".")[:_DEEPEST] if module else []
        for path in {module, *(".".join(parts[:end]) for end in range(1, len(parts)))}:
            rows[path] += own
    ordered = sorted(rows, key=lambda path: path or "")
    return _slowest_first({path: total_of(run, rows[path]) for path in ordered})


def line_totals(trace: TraceData) -> dict[Location | None, Total]:
    """Every pass's totals for each line, slowest first.

    A nested pass's time goes to its own lines, not also to that of the node that started it.
    Saved memory is the most that a line held in one pass, since each step frees its own.
    """
    nested: dict[tuple[Pass, Location | None], list[Total]] = defaultdict(list)
    for run in trace.passes:
        if run.parent is not None and run.parent_node is not None:
            caller = run.parent.nodes[run.parent_node]
            if caller.duration_ns is not None:
                nested[run.parent, caller.location].append(total_of(run, range(len(run.nodes))))

    parts: dict[Location | None, list[Total]] = defaultdict(list)
    for run in trace.passes:
        for line, total in totals_by(run, run.columns.location).items():
            inner = nested.get((run, line), [])
            host_ns = _less(total.host_ns, known_sum(part.host_ns for part in inner))
            device_ns = _less(total.device_ns, known_sum(part.device_ns for part in inner))
            parts[line].append(Total(total.nodes, host_ns, device_ns, total.saved_bytes))
    return _slowest_first({line: across_passes(totals) for line, totals in parts.items()})


def _less(whole: int | None, part: int | None) -> int | None:
    return None if whole is None else max(0, whole - (part or 0))


def across_passes(totals: Sequence[Total]) -> Total:
    return Total(
        sum(total.nodes for total in totals),
        known_sum(total.host_ns for total in totals),
        known_sum(total.device_ns for total in totals),
        max((t.saved_bytes for t in totals if t.saved_bytes is not None), default=None),
    )
