"""Notes where one thread touches a leaf or its gradient while another's work is under way."""

from dataclasses import dataclass, field
from time import perf_counter_ns
from types import FrameType

from .._model import Location
from .._model.evidence.history import Access, Race
from .._model.evidence.topics import Topic
from .gradients import GradientListener, Gradients
from .probe import Context, OpenPass, Probe
from .tags import LeafState, PerLeaf
from .threads import ThreadState

_MAX_RACES = 256
_MAX_THREADS = 256


@dataclass
class _Share:
    """One thread's part in the present gradient."""

    access: Access
    time_ns: int
    read: bool = False


@dataclass
class _Sharing:
    shares: dict[ThreadState, _Share] = field(default_factory=dict)
    lost: dict[ThreadState, tuple[Access, Access]] = field(default_factory=dict)
    """Shares that another thread cleared before they were used."""
    last_update: tuple[ThreadState, int, Location | None] | None = None
    race: Race | None = None


class Races(Probe, GradientListener):
    provides = Topic.RACES
    needs = (Topic.LEAVES,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._of = PerLeaf(_Sharing)
        self._gradients = context.probe(Gradients)
        self._gradients.listeners.append(self)

    def pass_begins(self, opened: OpenPass) -> None:
        live = opened.described.live
        for index, state in opened.leaves.items() if live.call.accumulates else ():
            shares = self._of[state].shares
            if shares and (live.graph.leaves[index].grad is None or len(shares) > _MAX_THREADS):
                shares.clear()

    def accumulated(self, state: LeafState, location: Location | None) -> None:
        thread, now, sharing = self._context.thread, perf_counter_ns(), self._of[state]
        access, leaf = Access("accumulates into", thread.name, location), state.evidence
        used_ns = state.used_ns.get(thread, now)
        for other, share in sharing.shares.copy().items():
            overlapped = share.time_ns > used_ns
            side_by_side = share.time_ns > thread.began_ns and not thread.is_main
            if other is not thread and (overlapped or side_by_side):
                self._raced(sharing, Race(leaf, share.access, access, overlapped))
        if sharing.last_update and sharing.last_update[0] is not thread:
            updater, time_ns, updated_at = sharing.last_update
            if time_ns > used_ns:
                update = Access("updates", updater.name, updated_at)
                self._raced(sharing, Race(leaf, access, update, used_by_contributor=update))
        sharing.shares[thread] = _Share(access, now)
        sharing.lost.pop(thread, None)

    def read(self, state: LeafState, frame: FrameType) -> None:
        context, sharing = self._context, self._of[state]
        if sharing.race or sharing.lost:
            self._consumed(state, Access("reads", context.thread.name, context.line(frame)))
        elif share := sharing.shares.get(context.thread):
            share.read = True

    def cleared(self, state: LeafState, location: Location | None) -> None:
        thread, sharing = self._context.thread, self._of[state]
        for other, share in sharing.shares.copy().items():
            if other is not thread and self._gradients.of[state].is_fresh and not share.read:
                sharing.lost[other] = share.access, Access("clears", thread.name, location)

    def forgotten(self, state: LeafState) -> None:
        sharing = self._of[state]
        sharing.race = None
        sharing.shares.clear()

    def updated(self, state: LeafState, location: Location | None, has_gradient: bool) -> None:
        thread = self._context.thread
        self._consumed(state, Access("updates", thread.name, location))
        if has_gradient:
            self._of[state].last_update = thread, perf_counter_ns(), location

    def _consumed(self, state: LeafState, access: Access) -> None:
        thread, sharing = self._context.thread, self._of[state]
        if lost := sharing.lost.pop(thread, None):
            self._raced(sharing, Race(state.evidence, *lost, used_by_contributor=access))
        if share := sharing.shares.get(thread):
            share.read = True
        if (race := sharing.race) is not None:
            if share:
                race.used_by_contributor = race.used_by_contributor or access
            elif access.verb == "updates":
                race.updated_by_other = True

    def _raced(self, sharing: _Sharing, race: Race) -> None:
        sharing.race = race
        if len(self._context.history.races) < _MAX_RACES:
            self._context.history.races.append(race)
