"""The names by which a rule asks for evidence, and a probe offers it."""

import enum


class Topic(enum.Enum):
    """Each value completes "Could not record ..."."""

    NORMS = "the norm of each node's gradient, and the loss's value"
    SAVED_MEMORY = "saved memory"
    SMALL_VALUES = "small tensors' values"
    EDGES = "what single edges carried"
    RETURNED_NONE = "the inputs for which a custom Function returned None"
    OPS = "each op's inputs and results"
    LINEAGE = "which leaves each loss was computed from, and where that was cut"
    FORWARD_VALUES = "where each NaN or Inf in the forward pass came from"
    STEPS = "the leaves that each optimizer step held and changed"
    LEAVES = "who adds to, reads, clears and applies each leaf's gradient"
    CLIPPING = "where gradients were clipped, and what became of them"
    MODELS = "which model each leaf belongs to"
    OTHER_THREADS = "which threads the recording saw only part of"
    RACES = "threads that work on one leaf at once"
    RETENTION = "graphs that outlive their iterations"
    WRITES = "the lines that wrote to each storage in place"
    FAILURES = "the operands or the graph at the moment when torch raised"
