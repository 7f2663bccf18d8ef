"""The trace as plain data. Standard library only."""

from .columns import NodeColumns
from .dropped import DroppedPasses
from .errors import TraceFileError
from .handoffs import Handoff
from .nodes import Node
from .passes import Pass, SavedStorage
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
