"""Notes where a value leaves the graph, and where it comes back from outside torch."""

import math
from collections.abc import Sequence
from types import FrameType

import torch
from torch import Tensor

from .._model import Location
from .._model.evidence.history import ConstantTerm, Cut, CutKind, Cuts
from .._runtime.sites import Site
from .._torch.callers import (
    GRAD_MODE_FILES,
    is_grad_decorator,
    is_in_checkpoint,
    is_in_distribution,
)
from .._torch.op_kinds import SUBTRACTING, Op
from .probe import Context
from .tags import Tag, as_guesses, merged
from .threads import Escape, ThreadState

_DETACHING = ("detach", "detach_", "data", "__deepcopy__")
_KEEP_A_TERM = ("add", "add_", "sub", "sub_", "mul", "mul_", "div", "div_", "mean", "sum", "neg")
_MAX_TERMS = 32
_MAX_ESCAPES = 16


def _is_round(factor: float) -> bool:
    """Whether someone could have typed it. One computed number in a hundred million passes."""
    return 1e-9 < abs(factor) < 1e9 and math.isclose(factor, float(f"{factor:.4g}"), rel_tol=1e-12)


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
                    return as_guesses(escape.cuts)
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


def constant_terms(
    op: Op, inputs: Sequence[Tag], returned: Cuts | None, location: Location | None
) -> tuple[ConstantTerm, ...]:
    """For a scalar with a grad_fn: the parts of it that are only added on, and have none."""
    if op.key not in _KEEP_A_TERM:
        return ()
    tainted = [(tag, tag.taint) for tag in inputs if tag.taint]
    constants = [
        (taint.cuts, tag.op in SUBTRACTING, tag.is_old)
        for tag, taint in tainted
        if taint.cuts and not tag.reachable_leaves
    ]
    terms = []
    if op.key in ("add", "add_"):
        others = {
            cut[:3] for tag, taint in tainted if tag.reachable_leaves for cut in taint.cuts or ()
        }
        for cuts, is_difference, is_old in [(returned or {}, False, False), *constants]:
            is_difference |= any(cut.of_difference for cut in cuts)
            terms += [
                ConstantTerm(cut, bits, location, is_difference, cut[:3] in others, is_old)
                for cut, bits in cuts.items()
            ]
    elif constants or (
        op.key.startswith(("mul", "div")) and sum(bool(x.reachable_leaves) for x in inputs) > 1
    ):
        return ()
    terms += [term for _, taint in tainted for term in taint.constant_terms]
    return tuple(dict.fromkeys(terms))[:_MAX_TERMS]
