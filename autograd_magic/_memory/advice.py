"""What would lower a peak, found by replaying the lives of storages as a change would make them."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any, NamedTuple

from .._model import Location
from .._model.memory import LAYER_NUMBER, Advice
from .._model.words import size
from .ledger import BEFORE, NEVER, Life, Span, Window, peak_of, total

_WORTH_SAYING = 0.03
"""Of the peak."""
_MOST_TRIED = 6
_HALF = ("float16", "bfloat16")
_PRODUCTS = ("bmm", "baddbmm")
_SOFTMAXES = ("softmax", "safe_softmax")
"""The second is that of `scaled_dot_product_attention` in its plain form."""

Changes = dict[Life, list[Span]]


class Idea(NamedTuple):
    kind: str
    message: str
    changes: Changes
    location: Location | None


def _until(life: Life, time: int) -> list[Span]:
    """An operand outlives its op's results, which are made at the op's end."""
    return [Span(life.nbytes, life.born, min(life.died, max(time, life.born + 1)))]


class Adviser:
    def __init__(self, window: Window, module_of: Callable[[Life], str | None]) -> None:
        self._window, self._module_of, self._at = window, module_of, window.peak[0]
        self._made = [x for x in window.lives if x.born != BEFORE]
        self._made.sort(key=lambda life: life.born)
        self._births = [x.born for x in self._made]
        self._forward = [x for x in self._made if x.stage == "forward"]

    def advice(self, optimizer: Mapping[str, Any], has_failed: bool) -> list[Advice]:
        is_trained = any(life.is_in_a_pass for life in self._made)
        ideas = [
            *(self._checkpoints() if has_failed or is_trained else ()),
            *self._attention(),
            *self._logits(),
            *self._variables(),
            *self._evaluation(has_failed),
            *self._optimizer(optimizer),
        ]
        peak, best = total(self._window.peak), dict[str, Advice]()
        for kind, message, changes, location in ideas:
            spans = (x for life in self._window.lives for x in changes.get(life, (life,)))
            saving = peak - peak_of(spans, self._window.start)
            if saving > max(_WORTH_SAYING * peak, best[kind].saved_bytes if kind in best else 0):
                best[kind] = Advice(kind, message, saving, location)
        return sorted(best.values(), key=lambda advice: -advice.saved_bytes)

    def _after(self, use: int) -> int:
        """Just after the op that began then."""
        at = bisect_left(self._births, use)
        return (self._births[at] if at < len(self._births) else use) + 1

    def _checkpoints(self) -> Iterator[Idea]:
        families: dict[str, dict[str | None, int]] = {}
        held: dict[str, int] = {}
        for life in self._forward:
            module = self._module_of(life)
            for match in LAYER_NUMBER.finditer(module or ""):
                family = match.string[: match.start()]
                families.setdefault(family, {})[module] = int(match[1])
                held[family] = held.get(family, 0) + life.nbytes * (life.category == "saved")
        stacks: list[str] = []
        for family in sorted(held, key=lambda name: -held[name])[:_MOST_TRIED]:
            members = families[family]
            count = max(members.values()) + 1
            if any(module != f"{family}.{at}" for module, at in members.items()):
                yield self._of_blocks([family], families)
                overlaps = any(_is_inside(family, x) or _is_inside(x, family) for x in stacks)
                if not overlaps and held[family] > _WORTH_SAYING * total(self._window.peak):
                    stacks.append(family)
            elif (parts := round(math.sqrt(count))) > 1:
                how = f"Call `{family}` through checkpoint_sequential, in {parts} segments."
                segments = {x: at // (count // parts) for x, at in members.items()}
                yield self._checkpointing(how, {x: n for x, n in segments.items() if n < parts - 1})

        if len(stacks) > 1:  # Such as an encoder and a decoder.
            yield self._of_blocks(stacks, families)

    def _of_blocks(
        self, stacks: list[str], families: Mapping[str, Mapping[str | None, int]]
    ) -> Idea:
        names = " and ".join(f"`{x}`" for x in stacks)
        units = {module: (x, at) for x in stacks for module, at in families[x].items()}
        how = f"Checkpoint each of the blocks of {names}, with use_reentrant=False."
        return self._checkpointing(how, units)

    def _checkpointing(self, message: str, units: Mapping[str | None, object]) -> Idea:
        changes: Changes = {}
        for unit, group in groupby(self._forward, lambda life: units.get(self._module_of(life))):
            lives = list(group)
            end = lives[-1].born
            inner = [x for x in lives if x.category == "saved" and x.last_forward_use <= end]
            again = min((x.first_backward_use for x in inner), default=NEVER)
            for life in inner if unit is not None else ():
                changes[life] = _until(life, self._after(life.last_forward_use))
                changes[life].append(Span(life.nbytes, again, life.died))
        largest = max(changes, key=lambda life: life.nbytes, default=None)
        return Idea("checkpoint", message, changes, largest.site.location if largest else None)

    def _attention(self) -> Iterator[Idea]:
        """Its scores and weights lie between two batched products, with a softmax among them."""
        forward = self._forward
        products = [at for at, x in enumerate(forward) if x.op in _PRODUCTS]
        weights: list[Life] = []
        changes: Changes = {}
        for first, last in pairwise(products):
            between = forward[first:last]
            softmax = next((x for x in between if x.op in _SOFTMAXES), None)
            if (
                softmax
                and _elements(softmax) == _elements(between[0])
                and _mixes(softmax, forward[last])
            ):
                weights.append(softmax)
                changes |= {x: [] for x in between if _elements(x) == _elements(softmax)}
        if not weights:
            return
        kinds = {(x.site.location, _elements(x)) for x in changes}
        backward = (x for x in self._made if x.stage == "backward" and x.category != "gradients")
        layers = {self._module_of(x) for x in changes}
        for life in backward:
            if (life.site.location, _elements(life)) in kinds and self._module_of(life) in layers:
                changes[life] = []
        largest = max(weights, key=lambda life: life.nbytes)
        yield Idea("attention", _about_attention(largest), changes, largest.site.location)

    def _logits(self) -> Iterator[Idea]:
        wide = (x for x in self._made if x.op == "log_softmax" and x.spec.dtype == "float32")
        scores = max(wide, key=lambda life: life.nbytes, default=None)
        if scores is None or not scores.spec.shape:
            return
        alike = [x for x in self._made if x.stage != "optimizer" and _is_like(x, scores)]
        if not any(x.spec.dtype in _HALF and x.born < scores.born for x in alike):
            return
        changes: Changes = {}
        for life in (x for x in alike if x.category != "gradients"):
            if life.op == "to_copy":
                changes[life] = []
            elif life.spec.dtype == "float32":
                changes[life] = [Span(life.nbytes // 2, life.born, life.died)]
        message = (
            "The logits are copied to float32 for the loss. Keep them in half precision, outside "
            "autocast, if the loss can bear the rounding."
        )
        yield Idea("logits", message, changes, scores.site.location)

    def _variables(self) -> Iterator[Idea]:
        by_name: dict[str, Changes] = {}
        for life in self._made:
            is_released = life.category == "saved" and life.released != NEVER
            if life.name and (life.category == "other" or is_released):
                needed = max(self._after(life.last_use), life.released if is_released else 0)
                if max(needed, life.born + 1) <= self._at or life.born > self._at:
                    by_name.setdefault(life.name.partition("[")[0], {})[life] = _until(life, needed)
        idle = {
            name: [x for x in changes if x.born <= self._at < x.died]
            for name, changes in by_name.items()
        }
        sizes = {name: sum(x.nbytes for x in lives) for name, lives in idle.items() if lives}
        for name in sorted(sizes, key=lambda name: -sizes[name])[:_MOST_TRIED]:
            message = (
                f"`{name}` keeps {size(sizes[name])} alive after its last use in this code. "
                "Delete it then, unless you need it later."
            )
            yield Idea("variable", message, by_name[name], idle[name][0].site.location)

    def _evaluation(self, has_failed: bool) -> Iterator[Idea]:
        unused = [x for x in self._made if x.category == "saved" and not x.is_in_a_pass]
        unused = [x for x in unused if x.is_of_evaluation or not has_failed]
        changes = {x: _until(x, self._after(x.last_use)) for x in unused if x.name is None}
        if alive := [x for x in changes if x.born <= self._at < x.died]:
            message = (
                "No backward pass used this graph. If none is to, run it under torch.no_grad()."
            )
            largest = max(alive, key=lambda life: life.nbytes)
            yield Idea("no_grad", message, changes, largest.site.location)

    def _optimizer(self, settings: Mapping[str, Any]) -> Iterator[Idea]:
        lives = [x for x in self._made if x.stage == "optimizer" and x.category == "other"]
        if not lives:
            return
        changes: Changes = {life: [] for life in lives}
        how = "fused=True"
        if "fused" not in settings:  # One weight's temporaries at a time remain.
            how, largest = "foreach=False", max(lives, key=lambda life: life.nbytes)
            changes[largest] = [Span(largest.nbytes, lives[0].born, lives[-1].died)]
        if "fused" in settings or settings.get("foreach", False) is not False:
            message = f"The optimizer's temporaries make the peak. Give it {how}."
            yield Idea("optimizer", message, changes, lives[0].site.location)


def _is_inside(family: str, other: str) -> bool:
    return family.startswith(f"{other}.")


def _elements(life: Life) -> int:
    return math.prod(life.spec.shape or ())


def _mixes(weights: Life, product: Life) -> bool:
    """Whether that product has a row for each of theirs."""
    ours, theirs = weights.spec.shape or (), product.spec.shape or ()
    return math.prod(ours[:-1]) == math.prod(theirs[:-1])


def _about_attention(weights: Life) -> str:
    on_cpu = " On the CPU, dropout rules them out." * (weights.spec.device == "cpu")
    if weights.op == "softmax":
        return (
            "Attention's weights are held. If you do not need them, call "
            f"F.scaled_dot_product_attention, whose fused kernels hold none.{on_cpu}"
        )
    if weights.spec.device == "meta":
        return "On the meta device attention holds its weights. A GPU's fused kernel will not."
    return (
        "This attention holds its weights, since none of the fused kernels of "
        f"scaled_dot_product_attention fits it.{on_cpu}"
    )


def _is_like(life: Life, scores: Life) -> bool:
    """Shifted or flattened, logits keep their last dimension and about their size."""
    shape, wanted = life.spec.shape, scores.spec.shape
    if not (shape and wanted) or shape[-1] != wanted[-1]:
        return False
    return 0.5 <= _elements(life) / _elements(scores) <= 2
