"""The trace as plain data. Standard library only."""

from .dropped import DroppedPasses
from .errors import TraceFileError
from .handoffs import Handoff
from .passes import Node, NodeColumns, Pass, SavedStorage
from .records import Finding, Location, Phase, TensorSpec, Thread
from .trace_data import TraceData

__all__ = [
    "DroppedPasses",
    "Finding",
    "Handoff",
    "Location",
    "Node",
    "NodeColumns",
    "Pass",
    "Phase",
    "SavedStorage",
    "TensorSpec",
    "Thread",
    "TraceData",
    "TraceFileError",
]
