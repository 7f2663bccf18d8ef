"""Keeps anomaly mode from reporting a stop as an error of the node at which it landed."""

import torch


class AnomalyPause:
    def __init__(self) -> None:
        self._checks_nan: bool | None = None

    def begin(self) -> None:
        """Turns anomaly mode off. The engine checks it when an exception leaves a node."""
        if torch.is_anomaly_enabled():
            self._checks_nan = torch.is_anomaly_check_nan_enabled()
            torch.set_anomaly_enabled(False)

    def end(self) -> None:
        checks_nan, self._checks_nan = self._checks_nan, None
        if checks_nan is not None:
            torch.set_anomaly_enabled(True, checks_nan)
