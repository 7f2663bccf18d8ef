"""Model-written cells with model-labelled answers."""
