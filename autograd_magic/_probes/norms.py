"""Takes the norm of the gradient that flows into each node, and reads the loss."""

from itertools import islice

from torch import Tensor

from .._model import Pass
from .._model.evidence.history import PassFacts
from .._model.evidence.topics import Topic
from .._torch.dense_norms import combined
from .._torch.faults import Report, report_errors, report_fault
from .._torch.host_norms import HostNorms
from .._torch.live_pass import Gradients, PassWatcher
from .._torch.tensor_identity import is_readable
from .._torch.tensor_values import total
from .._torch.tensors import Norm, fetch, norms
from .probe import OpenPass, Probe


class Norms(Probe):
    provides = Topic.NORMS
    reads_values = True

    def pass_begins(self, opened: OpenPass) -> PassWatcher:
        return _Watcher(opened.run, self._context.report)

    def describe(self, opened: OpenPass, facts: PassFacts) -> None:
        root, *others = opened.described.live.call.roots or [None]
        if others or not isinstance(root, Tensor):
            return
        if is_readable(root) and root.numel() == 1 and (found := total(root)) is not None:
            (facts.loss,) = fetch([found])


class _Watcher(PassWatcher):
    def __init__(self, run: Pass, report: Report) -> None:
        self._run, self._report = run, report
        self._norms: list[float | None] = [None] * len(run.nodes)
        self._on_host = HostNorms(self._norms)
        self._elsewhere: dict[int, list[Norm]] = {}
        self.before_node = self._node_begins

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        try:
            if not self._on_host.take(index, gradients) and (parts := norms(gradients)):
                self._elsewhere[index] = parts
        except Exception as error:
            report_fault(self._report, "a gradient's norm", error)

    def finish(self, error: BaseException | None) -> None:
        with report_errors(self._report, "gradient norms"):
            self._on_host.flush()
            found = self._run.columns.grad_norm = list(self._norms)
            pending, self._elsewhere = dict(self._elsewhere), {}
            numbers = iter(fetch([norm for parts in pending.values() for norm in parts]))
            for index, parts in pending.items():
                found[index] = combined(islice(numbers, len(parts)))
