"""A short name for a graph's structure, the same on every run that builds the same graph."""

import hashlib

from .._model import Pass


def fingerprint(run: Pass) -> str:
    """A hash of the ops, their shapes and their edges."""
    shapes = [specs and [spec and spec.shape for spec in specs] for specs in run.columns.gradients]
    structure = ascii((run.columns.name, shapes, run.edges, run.edge_slots))
    return hashlib.sha256(structure.encode()).hexdigest()[:8]
