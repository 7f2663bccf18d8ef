"""Builds trace files by hand, in shapes that no recording has."""

import gzip
import json
from pathlib import Path

_SAMPLE = Path(__file__).parents[1] / "compatibility/samples/0.1.0/nan.json"
LONG_LOOP = _SAMPLE.with_name("long-loop.json.gz")


def sample():
    return json.loads(_SAMPLE.read_bytes())


def with_graph(count, edges=(), **columns):
    """Columns that are not given repeat the sample's first node."""
    document = sample()
    run = document["passes"][0]
    run["nodes"] = {name: column[:1] * count for name, column in run["nodes"].items()}
    run["nodes"].update({"grad_values": [None] * count, **columns})
    run["edges"] = {
        "source": [source for source, _ in edges],
        "target": [target for _, target in edges],
        "slot": [0] * len(edges),
        "values": None,
    }
    run["saved"] = []
    return document


def packed(document):
    return gzip.compress(json.dumps(document, separators=(",", ":")).encode())
