"""Observes forward ops and backward passes, and turns what it saw into a trace."""
