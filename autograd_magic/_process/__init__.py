"""Looks at the running process: its threads, children and debuggers. Imports no torch."""
