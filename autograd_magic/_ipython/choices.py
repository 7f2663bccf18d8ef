from dataclasses import dataclass


@dataclass(frozen=True)
class Choices:
    """How to record a cell: its options, on top of the lasting defaults."""

    light: bool
    timeout: float | None
    same_thread: bool
    break_at: str | None
    mute: tuple[str, ...]
    undo_copy: bool
