"""Carries tags from each op's inputs to its results. This runs for every op, so it is terse."""

from collections.abc import Callable, Sequence
from itertools import count
from time import perf_counter_ns
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.nn import Parameter

from .._model import Location
from .._model.evidence.history import UNKNOWN_LEAVES, Cut, Cuts, Retention
from .._runtime.sites import NOWHERE, Site
from .._torch.facts_ops import Op
from .._torch.facts_tensors import LOSS_SCALING, base_of, is_readable, total
from .context import Context, ThreadState
from .cuts import CutFinder
from .leaves import Leaves
from .nonfinite import NonfiniteFinder
from .tags import NO_MARKS, Marks, Tag, merged, merged_marks, with_cuts

MIN_CHAINED_STEPS = 3
_OFTEN = 12
_SEQUENCES = (list, tuple)
_NO_TENSORS = (int, float, bool, str, slice, type(None))


class Flow:
    def __init__(
        self, context: Context, leaves: Leaves, ran_often: Callable[[FrameType], None]
    ) -> None:
        self._ran_often = ran_often
        self._context, self._leaves = context, leaves
        self._tags = context.tags
        self._reads_values = not context.light
        self._order = count()
        self.running_sums: dict[Location | None, tuple[Tag, int]] = {}
        """For each line that builds up a sum or a concatenation: its result and its terms."""
        self.cuts = CutFinder(context)
        self.nonfinite = NonfiniteFinder(context)

    def tag_of(self, tensor: Tensor) -> Tag:
        tag = self._tags.by_id.get(id(tensor))
        return tag if tag is not None and tag() is tensor else self._meet(tensor)

    def inputs(self, values: Sequence[Any]) -> list[Tag]:
        found, by_id = [], self._tags.by_id
        for value in values:
            tag = by_id.get(id(value))
            if tag is not None and tag() is value and value is not None:
                found.append(tag)
            elif type(value) in _NO_TENSORS:
                continue
            elif issubclass(type(value), Tensor):
                found.append(self._meet(value))
            elif type(value) in _SEQUENCES and value and type(value[0]) is not float:
                found += [self.tag_of(x) for x in value if issubclass(type(x), Tensor)]
        return found

    def follow(
        self,
        op: Op,
        inputs: list[Tag],
        arguments: Sequence[Any],
        result: Tensor,
        frame: FrameType,
        site: Site | None,
    ) -> None:
        """`site` is given if the op made a node."""
        live, marks, thread = 0, None, self._context.thread
        is_usual = site is not None and not self.cuts.any_escapes and result.requires_grad
        for tag in inputs:
            live |= tag.live
            if tag.marks is not None or (tag.step != tag.thread.step and tag.leaf is None):
                is_usual = False
            if site is not None and (state := tag.leaf) is not None and tag.live:
                state.facts.used_at, state.used_by_module = site.location, site.module is not None
                state.uses += 1
                if state.uses == _OFTEN:
                    self._ran_often(frame)
                state.used_ns[thread] = perf_counter_ns()
        if not is_usual or site is None:
            live, marks, site = self._derive(op, inputs, arguments, result, frame, site, live)
        if self._reads_values and (op.can_overflow or (marks is not None and marks.nonfinite)):
            found = total(result) if type(result) is Tensor or is_readable(result) else None
            if found is not None and (type(found) is not float or found - found):
                origin = self.nonfinite.origin(op, result, found, inputs, arguments, frame)
                marks = (marks or NO_MARKS)._replace(nonfinite=origin)
            elif marks is not None and marks.nonfinite:
                marks = marks._replace(nonfinite=None)
        if frame.f_code is LOSS_SCALING:
            marks = (marks or NO_MARKS)._replace(scaled=True)
        marks = marks if marks and marks != NO_MARKS else None
        tag = self._tag(result, op.name, site, live, marks, thread)
        if op.adds and len(inputs) == 2 and inputs[0].live & inputs[1].live:
            self._note_sum(inputs, tag, result)

    def _note_sum(self, inputs: list[Tag], tag: Tag, result: Tensor) -> None:
        if is_readable(result) and (tag.op.endswith("cat") or result.dim() == 0):
            last, terms = self.running_sums.get(tag.site.location, (None, 1))
            goes_on = inputs[0] is last or inputs[1] is last
            self.running_sums[tag.site.location] = tag, terms + 1 if goes_on else 2

    def follow_write(
        self,
        op: Op,
        inputs: list[Tag],
        arguments: Sequence[Any],
        target: Tensor,
        frame: FrameType,
        site: Site | None,
    ) -> None:
        before = self.tag_of(target)
        if before.leaf is not None or (site is None and target.requires_grad):
            return  # Its history is what it was.
        if op.key == "__setitem__" and not (before.marks and before.marks.nonfinite):
            self._follow_assignment(op, inputs, arguments, target, frame, site)
        else:
            self.follow(op, inputs, arguments, target, frame, site)
        after = self.tag_of(target)
        if (base := base_of(target)) is not None and (whole := self.tag_of(base)).leaf is None:
            whole.live |= after.live
            whole.marks = merged_marks([whole, after])

    def _follow_assignment(
        self,
        op: Op,
        inputs: list[Tag],
        arguments: Sequence[Any],
        target: Tensor,
        frame: FrameType,
        site: Site | None,
    ) -> None:
        """Summing a whole buffer after each row would be quadratic, so the row is judged."""
        value = arguments[-1]
        is_suspect = any(tag.marks and tag.marks.nonfinite for tag in inputs) or (
            isinstance(value, float) and bool(value - value)
        )
        self.follow(op if is_suspect else op.unchecked(), inputs, arguments, target, frame, site)

    def _derive(
        self,
        op: Op,
        inputs: list[Tag],
        arguments: Sequence[Any],
        result: Tensor,
        frame: FrameType,
        site: Site | None,
        live: int,
    ) -> tuple[int, Marks | None, Site]:
        marks = merged_marks(inputs)
        returned = None
        if self.cuts.any_escapes:
            if returned := self.cuts.returning(arguments):
                marks = with_cuts(marks, returned)
            elif op.from_data and not inputs:
                marks = Marks(guessed_cuts=self.cuts.recent_escapes())
            elif guess := self.cuts.perhaps_returning(arguments, site):
                marks = marks or NO_MARKS
                marks = marks._replace(guessed_cuts=merged(marks.guessed_cuts, guess))
        if site is not None and result.requires_grad:
            return live, self._with_history(op, inputs, result, site, marks, returned), site
        if marks is not None and (marks.chained_steps or marks.constant_term):
            marks = marks._replace(chained_steps=0, constant_term=None)
        is_view_of_old = result.requires_grad and not op.from_data and is_grad_enabled()
        if live and not is_view_of_old:
            cut = self.cuts.cut_by(op, result, frame)
            if cut.kind == "detach" and inputs[0].op == "sub":
                cut = cut._replace(of_difference=True)
            marks = with_cuts(marks, {cut: live})
            # A Function's result gets its history once its forward has returned.
            live = live if cut.kind == "function" else 0
            site = None
        elif inputs and not op.moves:
            site = next((tag.site for tag in inputs if tag.site is not NOWHERE), None)
        return live, marks, site or self._context.site(frame)

    def _with_history(
        self,
        op: Op,
        inputs: list[Tag],
        result: Tensor,
        site: Site,
        marks: Marks | None,
        returned: Cuts | None,
    ) -> Marks | None:
        history = self._context.history
        for tag in inputs:
            if tag.live and tag.leaf is None and tag.is_old:
                chained = (tag.marks or NO_MARKS).chained_steps + 1
                if chained > (marks or NO_MARKS).chained_steps:
                    marks = (marks or NO_MARKS)._replace(chained_steps=chained)
                    known = history.retentions.get(site.location)
                    if chained >= MIN_CHAINED_STEPS and (not known or known.how == "chained"):
                        longest = max(chained, known.graphs if known else 0)
                        found = Retention("chained", site.location, longest)
                        history.retentions[site.location] = found
        if marks is not None and (marks.cuts or marks.constant_term):
            term = None
            if is_readable(result) and result.numel() == 1:
                term = self.cuts.constant_term(op, inputs, returned, site.location)
            if term is not marks.constant_term:
                marks = marks._replace(constant_term=term)
        return marks

    def _tag(
        self,
        tensor: Tensor,
        op: str,
        site: Site,
        live: int,
        marks: Marks | None,
        thread: ThreadState | None = None,
    ) -> Tag:
        tags, tag, thread = self._tags, Tag(tensor), thread or self._context.thread
        tag.op, tag.site, tag.live, tag.marks = op, site, live, marks
        tag.thread, tag.step, tag.leaf = thread, thread.step, None
        tag.order = order = next(self._order)
        if not live and tensor.requires_grad:
            if not tensor.is_leaf:
                tag.live = UNKNOWN_LEAVES
            # A view taken under `no_grad` passes for a leaf, and gets no gradient.
            elif (base := base_of(tensor)) is None or not base.requires_grad:
                self._leaves.adopt(tag, tensor)
        tags.by_id[id(tensor)] = tag  # Only now, when it is whole, may other threads find it.
        if tags.is_closed:  # The recording ended while this thread was in an op.
            tags.close()
        elif not order % 256 and len(tags.by_id) > tags.sweep_at:
            tags.sweep()
        return tag

    def wrapped(self, wrapper: Tensor, source: object, site: Site, by_user: bool) -> None:
        known = self._tags.of(source)
        marks = known.marks if known else None
        if known and known.live:
            name = "nn.Parameter" if isinstance(wrapper, Parameter) else "Variable"
            marks = with_cuts(marks, {Cut("rewrap", name, site.location): known.live})
        tag = self._tag(wrapper, "", site, 0, marks)
        self._adopt_if_frozen(tag, wrapper)
        if tag.leaf is not None:
            tag.leaf.made_by_user = by_user

    def copied(self, copy: Tensor, original: object, site: Site) -> None:
        tag = self._tag(copy, "", site, 0, None)
        self._adopt_if_frozen(tag, copy)
        known = self._tags.of(original)
        live = known.live if known else 0
        if tag.leaf is not None and live:
            tag.leaf.facts.copy_of = live
            tag.marks = with_cuts(tag.marks, {Cut("copy", "deepcopy", site.location): live})

    def _meet(self, tensor: Tensor) -> Tag:
        """A tensor from before the recording, or from a constructor that no mode sees."""
        marks = None
        if self.cuts.any_escapes and not isinstance(tensor, Parameter):
            marks = Marks(guessed_cuts=self.cuts.recent_escapes())
        with self._leaves.lock:  # Or threads that meet a parameter together would make two of it.
            if (tag := self._tags.of(tensor)) is None:
                tag = self._tag(tensor, "", NOWHERE, 0, marks)
                self._adopt_if_frozen(tag, tensor)
        return tag

    def _adopt_if_frozen(self, tag: Tag, tensor: Tensor) -> None:
        if tag.leaf is None and isinstance(tensor, Parameter) and tensor.is_leaf:
            self._leaves.adopt(tag, tensor)
