"""Two simulated devices, whose backward runs on the engine's real device threads."""

from .install import is_installed, simulate_devices

__all__ = ["is_installed", "simulate_devices"]
