"""Traces each NaN or Inf in the forward pass back to the op that made it."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from types import FrameType

from torch import Tensor

from .._model.evidence.history import Nonfinite, PassFacts
from .._model.evidence.topics import Topic
from .._runtime.names import Names
from .._runtime.sites import SeenModule, Site
from .._torch.callers import LOSS_SCALING
from .._torch.op_kinds import Op
from .._torch.tensor_identity import is_readable, revive
from .._torch.tensor_values import count_nonfinite, total, value_ranges
from .._torch.tensors import Norm, fetch
from .inspector import OpInspector
from .probe import Context, OpenPass, Probe
from .tags import NO_TAINT, Origin, Tag, Taint, Unchecked

_MAX_UNCHECKED = 20_000


def resolved(origin: Origin | None) -> Nonfinite | None:
    return origin.origin if isinstance(origin, Unchecked) else origin


def _blame(suspect: Nonfinite, inherited: Sequence[Nonfinite]) -> Nonfinite:
    """An infinity that was put there on purpose is innocent until an op makes a NaN of it."""
    for origin in inherited:
        if origin.has_nan or origin.source in ("computed", "loss scaling"):
            return origin
    if inherited and suspect.has_nan:
        return suspect._replace(infinity_from=inherited[0].location)
    return inherited[0] if inherited else suspect


def _has_nonfinite_number(values: Sequence[object]) -> bool:
    return any(isinstance(value, float) and not math.isfinite(value) for value in values)


class ForwardValues(Probe):
    provides = Topic.FORWARD_VALUES
    needs = (Topic.LINEAGE,)
    reads_values = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        context.probe(OpInspector).lineage.check_values = self._check
        self._unchecked: deque[Unchecked] = deque()
        self._modules: dict[str | None, SeenModule] = {}
        self._lock = threading.RLock()

    def _check(
        self,
        op: Op,
        result: Tensor,
        taint: Taint | None,
        inputs: Sequence[Tag],
        arguments: Sequence[object],
        frame: FrameType,
    ) -> Taint | None:
        found = total(result) if type(result) is Tensor or is_readable(result) else None
        if found is not None and (type(found) is not float or found - found):
            origin = self._origin(op, result, found, inputs, arguments, frame)
            return (taint or NO_TAINT)._replace(nonfinite=origin)
        return taint._replace(nonfinite=None) if taint and taint.nonfinite else taint

    def describe(self, opened: OpenPass, facts: PassFacts) -> None:
        self._check_now()
        facts.nonfinite_at = {}
        for thread in list(opened.threads):
            facts.nonfinite_at |= thread.nonfinite_at
        for taint in (tag.taint for tag in opened.roots if tag.taint):
            origin = self._named(taint.nonfinite, opened.described.names)
            facts.loss_nonfinite = facts.loss_nonfinite or origin

    def pass_ended(self, opened: OpenPass) -> None:
        history = self._context.history
        for thread in opened.threads if opened.ends_iteration else ():
            if thread.last_nan is history.last_nan:
                history.last_nan = None
            thread.nonfinite_at, thread.last_nan = {}, None

    def _origin(
        self,
        op: Op,
        result: Tensor,
        found: Norm,
        inputs: Sequence[Tag],
        arguments: Sequence[object],
        frame: FrameType,
    ) -> Origin | None:
        """For a result whose sum, `found`, is not known to be finite."""
        origins = [tag.taint.nonfinite for tag in inputs if tag.taint and tag.taint.nonfinite]
        site, thread = self._context.site(frame), self._context.thread
        suspect = self._suspect(op, result, site, arguments, frame)
        if isinstance(found, Tensor):
            unchecked = Unchecked(found, suspect, origins, thread)
            self._unchecked.append(unchecked)
            if len(self._unchecked) > _MAX_UNCHECKED:
                self._check_now()
            return unchecked
        if any(isinstance(origin, Unchecked) for origin in origins):
            self._check_now()  # The values came to the host, so it has waited already.
        inherited = [known for known in map(resolved, origins) if known]
        origin = _blame(suspect._replace(has_nan=math.isnan(found)), inherited)
        if origin not in inherited:
            counts = count_nonfinite(result)
            if counts is None or not any(counts):
                return None  # Only the sum overflowed.
            suspect = suspect._replace(
                has_nan=counts[0] > 0, affected=(sum(counts), result.numel())
            )
            operands = [(t, x) for t in inputs if (x := revive(t)) is not None and x is not result]
            if not inherited and not op.writes:
                inherited = self._unexplained(operands, suspect)
            if suspect.source == "computed" and not (inherited or op.writes):
                ranges = value_ranges([tensor for _, tensor in operands[:3]])
                suspect = suspect._replace(operand_ranges=ranges)
            origin = _blame(suspect, inherited)
        thread.nonfinite_at[site.location] = origin
        if origin.has_nan or math.isnan(found):
            self._context.history.last_nan = thread.last_nan = origin
        return origin

    def _check_now(self) -> None:
        with self._lock:
            pending = [self._unchecked.popleft() for _ in range(len(self._unchecked))]
            for entry, found in zip(pending, fetch([e.total for e in pending]), strict=True):
                if not math.isfinite(found):
                    inherited = [known for known in map(resolved, entry.inputs) if known]
                    suspect = entry.suspect._replace(has_nan=math.isnan(found))
                    entry.origin = _blame(suspect, inherited)
                    entry.thread.nonfinite_at[suspect.location] = entry.origin
                entry.total, entry.inputs = found, []

    def _named(self, origin: Origin | None, names: Names) -> Nonfinite | None:
        """With its module's path as the user knows it."""
        found = resolved(origin)
        seen = self._modules.get(found.module) if found else None
        return found._replace(module=names.of_module(seen)) if found and seen else found

    def close(self) -> None:
        with self._lock:
            while self._unchecked:
                self._unchecked.pop().inputs = []  # A long chain would be freed recursively.

    def _suspect(
        self, op: Op, result: Tensor, site: Site, arguments: Sequence[object], frame: FrameType
    ) -> Nonfinite:
        module = site.module.class_path if site.module else None
        if site.module is not None:
            self._modules[module] = site.module
        dtype = str(result.dtype).removeprefix("torch.")
        suspect = Nonfinite("computed", op.name, site.location, False, module, dtype)
        if frame.f_code is LOSS_SCALING:
            return suspect._replace(source="loss scaling")
        if op.from_data or _has_nonfinite_number(arguments):
            return suspect._replace(source="written")
        return suspect

    def _unexplained(
        self, operands: Sequence[tuple[Tag, Tensor]], suspect: Nonfinite
    ) -> list[Nonfinite]:
        """Operands that were not finite although no op that we saw made them so."""
        origins = []
        for tag, tensor in operands:
            found = total(tensor) if is_readable(tensor) else None
            if isinstance(found, float) and not math.isfinite(found):
                counts = count_nonfinite(tensor)
                if counts and any(counts):
                    origin = suspect._replace(
                        source="input",
                        location=tag.site.location or suspect.location,
                        has_nan=counts[0] > 0,
                        affected=(sum(counts), tensor.numel()),
                    )
                    origins.append(origin)
        return origins
