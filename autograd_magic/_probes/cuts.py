"""Notes where a value leaves the graph, and where it comes back from outside torch."""

import math
from collections.abc import Sequence
from types import FrameType

import torch
from torch import Tensor

from .._model import Location
from .._model.evidence.history import Cut, CutKind, Cuts
from .._runtime.sites import Site
from .._torch.callers import (
    GRAD_MODE_FILES,
    is_grad_decorator,
    is_in_checkpoint,
    is_in_distribution,
)
from .._torch.op_kinds import Op
from .probe import Context
from .tags import Tag, merged
from .threads import Escape, ThreadState

_DETACHING = ("detach", "detach_", "data", "__deepcopy__")
_KEEP_A_TERM = ("add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_", "mean", "sum", "neg")
_NEVER_A_LOST_TERM = ("frozen", "function", "copy", "sample")
_MAX_ESCAPES = 16

Term = tuple[Cut, int, Location | None]


def _is_round(factor: float) -> bool:
    return 1e-9 < abs(factor) < 1e9 and math.isclose(factor, float(f"{factor:.2g}"), rel_tol=1e-12)


class CutFinder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.any_escapes: set[ThreadState] = set()
        """The threads that have some."""

    def grad_mode_set(self, enabled: bool, frame: FrameType) -> None:
        thread = self._context.thread
        if enabled:
            thread.grad_off = None
        elif thread.grad_off is None:
            while frame.f_back and frame.f_code.co_filename in GRAD_MODE_FILES:
                if is_grad_decorator(frame.f_code):
                    break
                frame = frame.f_back
            thread.grad_off = frame.f_code, self._context.line(frame)

    def cut_by(self, op: Op, result: Tensor | None, frame: FrameType) -> Cut:
        if not torch.is_grad_enabled():
            cut = self._cut_by_mode(op, frame)
            if cut.kind == "function" or op.key not in _DETACHING:
                return cut
        kind: CutKind = "detach"
        if op.from_data:
            kind = "rewrap"
        elif op.key == "grad":
            kind = "create_graph"
        elif result is not None and not (result.is_floating_point() or result.is_complex()):
            kind = "comparison" if result.dtype is torch.bool else "integer"
        location, module, _ = self._context.site(frame)
        return Cut(kind, op.name, location, module=module.class_path if module else None)

    def _cut_by_mode(self, op: Op, start: FrameType) -> Cut:
        """Blames the statement that is directly under the `no_grad`, however deep the op is."""
        context = self._context
        switcher, switched_at = context.thread.grad_off or (None, None)
        forwards = context.session.observation.function_forwards
        scope, inner = None, start
        frame: FrameType | None = start
        while frame is not None:
            if id(frame.f_code) in forwards:
                op_name = "checkpoint" if is_in_checkpoint(frame) else "Function"
                return Cut("function", op_name, context.line(frame.f_back))
            if scope is None and frame.f_code is switcher:
                scope = inner if is_grad_decorator(frame.f_code) else frame
            inner, frame = frame, frame.f_back
        if scope and is_in_distribution(scope):
            return Cut("sample", scope.f_code.co_name, context.line(scope))
        mode = "inference_mode" if torch.is_inference_mode_enabled() else "no_grad"
        return Cut("no_grad", mode, context.line(scope or start), switched_at)

    def escaped(self, op: Op, tag: Tag, result: object, frame: FrameType) -> None:
        """A value from before the latest pass is only being logged."""
        context, cuts = self._context, tag.taint and tag.taint.cuts
        if not (tag.reachable_leaves or cuts) or (tag.is_old and tag.leaf is None):
            return
        location = context.line(frame)
        kind: CutKind = "numpy" if op.name == "numpy" else "number"
        here = Cut(kind, op.name, location)
        if not torch.is_grad_enabled() and (cut := self._cut_by_mode(op, frame)).kind == "function":
            here = cut
        found: Cuts = {here: tag.reachable_leaves} if tag.reachable_leaves else {}
        for cut, bits in (cuts or {}).items():
            is_preamble = cut.kind == "detach" and cut.location == location
            found = merged(found, {here if is_preamble else cut: bits}) or {}
        escapes = context.thread.escapes
        if location in escapes or len(escapes) < _MAX_ESCAPES:
            escape = escapes.setdefault(location, Escape({}, tag.leaf is not None))
            escape.cuts = merged(escape.cuts, found) or {}
            if type(result) is float:
                escape.last, escape.total = result, escape.total + result
            self.any_escapes.add(context.thread)

    def recent_escapes(self) -> Cuts | None:
        cuts = None
        for escape in self._context.thread.escapes.values():
            cuts = merged(cuts, escape.cuts)
        return cuts

    def returning(self, args: Sequence[object]) -> Cuts | None:
        """The cuts behind a number among the arguments that is a round multiple of an escape."""
        floats = [arg for arg in args if type(arg) is float]
        numbers = [number for number in floats if number and not _is_round(number)]
        for escape in self._context.thread.escapes.values() if floats else ():
            if any(number is escape.last for number in floats):
                return escape.cuts
            for value in (escape.last, escape.total):
                if value and any(_is_round(number / value) for number in numbers):
                    return escape.cuts
        return None

    def perhaps_returning(self, args: Sequence[object], site: Site | None) -> Cuts | None:
        """For any number that meets the graph on the line of an escape, or after a leaf's."""
        cuts = None
        if any(type(arg) in (float, int) for arg in args):
            for location, escape in self._context.thread.escapes.items():
                if escape.of_leaf or (site and location == site.location):
                    cuts = merged(cuts, escape.cuts)
        return cuts

    def forget_escapes(self, thread: ThreadState) -> None:
        thread.escapes = {}  # Not cleared, since that thread may be going through them.
        self.any_escapes.discard(thread)

    def constant_term(
        self, op: Op, inputs: Sequence[Tag], returned: Cuts | None, location: Location | None
    ) -> Term | None:
        """For a scalar with a grad_fn: a part of it that is only added on, and has none."""
        if op.key not in _KEEP_A_TERM:
            return None
        constants = [
            tag for tag in inputs if not tag.reachable_leaves and tag.taint and tag.taint.cuts
        ]
        if op.key in ("add", "add_"):
            # Adding a detached difference swaps a value and keeps a gradient, on purpose.
            fresh = [t for t in constants if not t.is_old and t.op != "sub"]
            # So does taking a constant out and putting it back, as a stable log-sum-exp does.
            taken_out = {
                cut for t in inputs if t.reachable_leaves and t.taint for cut in t.taint.cuts or ()
            }
            for cuts in (returned, *(tag.taint and tag.taint.cuts for tag in fresh)):
                if cuts and not any(cut.of_difference for cut in cuts):
                    for cut, bits in cuts.items():
                        if cut.kind not in _NEVER_A_LOST_TERM and cut not in taken_out:
                            return cut, bits, location
        elif constants or (
            op.key.startswith(("mul", "div")) and sum(bool(t.reachable_leaves) for t in inputs) > 1
        ):
            return None
        return next(
            (t.taint.constant_term for t in inputs if t.taint and t.taint.constant_term), None
        )
