"""`--isolate`: runs a cell in a child process, which may crash or be killed instead."""
