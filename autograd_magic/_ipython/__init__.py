"""Runs and finds cells in an IPython shell."""
