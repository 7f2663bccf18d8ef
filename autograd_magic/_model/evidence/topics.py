"""The names by which a rule asks for evidence, and a probe offers it."""

import enum


class Topic(enum.Enum):
    NORMS = "the norm of each node's gradient, and the loss's value"
    EDGES = "what single edges carried, and which a custom Function left empty"
    LINEAGE = "which leaves each tensor was computed from, and where that was cut"
    FORWARD_VALUES = "where each NaN or Inf in the forward pass came from"
    LEAVES = "who adds to, reads, clears and applies each leaf's gradient"
    MODELS = "which model each leaf belongs to"
    RACES = "threads that work on one leaf at once"
    RETENTION = "graphs that outlive their steps"
    WRITES = "the lines that wrote to each storage in place"
    FAILURES = "the operands or the graph at the moment when torch raised"
