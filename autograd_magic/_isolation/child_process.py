"""Starts the child, passes its output on, and kills it."""

import codecs
import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO, TextIO

import psutil

# The path is set first, so that the child finds the same modules, this package included.
_BOOT = """\
import json, sys
sys.path[:] = json.loads(sys.argv.pop())
from autograd_magic._isolation.lifeline import tie_to_parent
tie_to_parent()
from autograd_magic._isolation.child import main
main(sys.argv.pop())
"""
_LAST_OUTPUT_SECONDS = 0.3


class ChildProcess:
    def __init__(self, folder: Path) -> None:
        self._output: queue.SimpleQueue[tuple[TextIO, str]] = queue.SimpleQueue()
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT, str(folder), json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "PYTHONIOENCODING": "utf-8"},
            start_new_session=True,  # The kernel's interrupt goes to its whole process group.
        )
        pipes = ((self._process.stdout, sys.stdout), (self._process.stderr, sys.stderr))
        self._readers = [
            threading.Thread(target=self._read, args=pair, daemon=True) for pair in pipes
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe: IO[bytes], stream: TextIO) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        with pipe:
            while chunk := os.read(pipe.fileno(), 65536):
                self._output.put((stream, decoder.decode(chunk)))

    def _pass_output_on(self, wait_seconds: float) -> None:
        with contextlib.suppress(queue.Empty):
            stream, text = self._output.get(timeout=wait_seconds)
            stream.write(text)

    def poll(self, wait_seconds: float) -> int | None:
        """Its exit status, once it has ended."""
        self._pass_output_on(wait_seconds)
        return self._process.poll()

    def end(self) -> None:
        """Kills it and whatever it started."""
        with contextlib.suppress(OSError, psutil.Error):
            if sys.platform == "win32":
                for descendant in psutil.Process(self._process.pid).children(recursive=True):
                    descendant.kill()
            else:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        if self._process.stdin is not None:
            self._process.stdin.close()
        for reader in self._readers:
            reader.join(_LAST_OUTPUT_SECONDS)
        while not self._output.empty():
            self._pass_output_on(0)
