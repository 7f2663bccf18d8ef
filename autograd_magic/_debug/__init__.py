"""`--break-at`, and breakpoints on the engine's threads."""
