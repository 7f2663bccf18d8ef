"""A snapshot of the process's threads and children."""

from dataclasses import dataclass

from .records import Thread


@dataclass(frozen=True)
class ThreadStatus(Thread):
    os_name: str | None = None
    cpu_seconds: float | None = None
    debugged: bool | None = None
    ran: str | None = None
    """What it did in the last trace."""
    holds_up_exit: str | None = None
    """Why Python would wait for it at exit, if it would."""


@dataclass(frozen=True)
class ChildStatus:
    pid: int
    name: str
    holds_up_exit: str | None


@dataclass(frozen=True, repr=False)
class ProcessSnapshot:
    threads: list[ThreadStatus]
    children: list[ChildStatus]
    fork_warning: str | None
    """Why a forked child could not run backward now."""
    ended: list[ThreadStatus]
    """Threads that took part in the last trace and are gone."""
