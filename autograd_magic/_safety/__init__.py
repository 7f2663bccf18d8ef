"""Safe stops, the crash record, and the bridge to debuggers."""
