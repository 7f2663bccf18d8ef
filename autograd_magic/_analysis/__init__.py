"""Totals and folding: pure functions of a trace. Imports no torch."""
