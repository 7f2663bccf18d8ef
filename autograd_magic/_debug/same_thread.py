"""`--same-thread`: keeps device nodes on the calling thread."""

import torch

from .._runtime.described import DescribedPass
from .._runtime.session import Plugin
from .._torch.live_pass import PassWatcher


class _WithoutEngineThreads(PassWatcher):
    def __init__(self) -> None:
        # The setting is each thread's own, so it is made on whichever thread calls the pass.
        self._setting = torch.autograd.set_multithreading_enabled(False)

    def finish(self, error: BaseException | None) -> None:
        self._setting.__exit__(None, None, None)


class SameThread(Plugin):
    name = "same thread"

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        return [_WithoutEngineThreads()]
