class TraceFileError(ValueError):
    """A file could not be read as a trace. The message names the file and the cause."""
