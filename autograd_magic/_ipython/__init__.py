"""Runs cells in an IPython shell, with their widgets and prompts."""
