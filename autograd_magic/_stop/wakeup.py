"""Learns of a signal while the main thread is inside the engine and cannot run its handler."""

import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic

_POLL_SECONDS = 0.001


class Wakeup:
    """Holds the wakeup fd during a pass only, and passes every byte on to its usual owner."""

    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self._on_interrupt = on_interrupt
        self._sockets: tuple[socket.socket, ...] = ()
        """To read from and to write to. They are made when first needed."""
        self._previous: int | None = None
        self._next_poll = 0.0
        self._lock = threading.RLock()

    @property
    def is_armed(self) -> bool:
        return self._previous is not None

    def arm(self) -> bool:
        """Returns whether this call armed it. Only the main thread can."""
        if self.is_armed or threading.get_ident() != threading.main_thread().ident:
            return False
        with self._lock:
            self._sockets = self._sockets or socket.socketpair()
            for end in self._sockets:
                end.setblocking(False)
            writer = self._sockets[1].fileno()
            self._previous = -1  # A handler that runs between these two lines must poll.
            self._previous = signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
        return True

    def disarm(self) -> None:
        with self._lock:
            if self._previous is not None:
                with suppress(OSError, ValueError):  # Its owner may have closed it meanwhile.
                    signal.set_wakeup_fd(self._previous)
                self.poll()
                self._previous = None

    def poll_if_due(self) -> None:
        if (now := monotonic()) > self._next_poll:
            self._next_poll = now + _POLL_SECONDS
            self.poll()

    def poll(self) -> None:
        with self._lock:
            previous = self._previous
            if previous is None:
                return
            try:
                numbers = self._sockets[0].recv(256)
            except BlockingIOError:
                return
            if previous >= 0:
                _forward(previous, numbers)
            if signal.SIGINT in numbers:
                self._on_interrupt()

    def close(self) -> None:
        self.disarm()
        for end in self._sockets:
            end.close()


def _forward(descriptor: int, numbers: bytes) -> None:
    with suppress(OSError):
        if os.name != "nt":
            os.write(descriptor, numbers)
            return
        borrowed = socket.socket(fileno=descriptor)
        try:
            borrowed.send(numbers)
        finally:
            borrowed.detach()
