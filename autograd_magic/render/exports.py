"""Which suffix gives which file."""

from collections.abc import Callable
from pathlib import Path

from ..model import TraceData
from ..model.files import to_gzipped_json, to_json

Exporter = Callable[[TraceData], bytes]

_EXPORTERS: dict[str, Exporter] = {".json": to_json, ".json.gz": to_gzipped_json}


def exporter_for(path: Path) -> Exporter:
    matches = [suffix for suffix in _EXPORTERS if path.name.lower().endswith(suffix)]
    if not matches:
        raise ValueError(
            f"Cannot save a trace as {path.name!r}: the name must end in {', '.join(_EXPORTERS)}."
        )
    return _EXPORTERS[max(matches, key=len)]
