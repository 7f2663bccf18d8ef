"""Finds the notebook cell behind a frame or a file name. Imports neither torch nor IPython."""
