"""Turns recorded facts into findings. Each family of rules has a file."""

from .review import Review

__all__ = ["Review"]
