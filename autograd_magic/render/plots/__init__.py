"""matplotlib pictures of a trace. None of them goes through pyplot."""
