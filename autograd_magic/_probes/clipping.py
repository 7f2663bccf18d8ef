"""Notes where gradients are clipped, and whether an update came before or after that."""

from dataclasses import dataclass
from types import FrameType

from .._model import Location
from .._model.evidence.history import Clip
from .._model.evidence.topics import Topic
from .._torch.callers import CLIPPING_GLOBALS, clipping_limit
from .gradients import GradientListener, Gradients
from .probe import Context, Probe
from .tags import LeafState, PerLeaf


@dataclass
class _Gradient:
    clip: Clip | None = None
    """The tightest since its latest pass or update."""
    update: tuple[Location | None, float | None] | None = None
    """The update that has used it, and the limit to which it had been clipped by then."""


class Clipping(Probe, GradientListener):
    """Goes by the functions' reads of `.grad`, since their writes differ from device to device."""

    provides = Topic.CLIPPING
    needs = (Topic.LEAVES,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._of = PerLeaf(_Gradient)
        context.probe(Gradients).listeners.append(self)

    def read(self, state: LeafState, frame: FrameType) -> None:
        if frame.f_globals is not CLIPPING_GLOBALS:
            if (gradient := self._of.get(state)) and gradient.clip is not None:
                gradient.clip.was_used = True
            return
        gradient, limit = self._of[state], clipping_limit(frame)
        if limit is None or (gradient.clip is not None and gradient.clip.limit <= limit):
            return
        location = self._context.line(frame)
        clip = self._context.history.clips.setdefault(location, Clip(location, limit))
        gradient.clip, clip.limit = clip, min(clip.limit, limit)
        if gradient.update is not None:
            clip.after_update[state.evidence] = gradient.update

    def accumulated(self, state: LeafState, location: Location | None) -> None:
        if (gradient := self._of.pop(state, None)) and gradient.clip is not None:
            gradient.clip.was_used = True

    def updated(self, state: LeafState, location: Location | None, has_gradient: bool) -> None:
        gradient = self._of[state]
        if has_gradient and (clip := gradient.clip) is not None:
            clip.was_used = True
            gradient.clip, gradient.update = None, (location, clip.limit)
        elif has_gradient:
            gradient.update = gradient.update or (location, None)

    def forgotten(self, state: LeafState) -> None:
        if (gradient := self._of.pop(state, None)) and gradient.clip is not None:
            gradient.clip.was_discarded = True
