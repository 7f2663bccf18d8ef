"""Safe stops: requests, signals, and the undo log."""
