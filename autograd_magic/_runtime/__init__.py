"""The session: the patches, the events, and the lines, names and threads behind each node."""
