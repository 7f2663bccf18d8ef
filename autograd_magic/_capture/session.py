"""The process's one set of patches and observers, shared by whatever is recording or guarding."""

import os
import threading
from types import FrameType
from typing import ClassVar

from .._engine.compiled import never_compiled, watch_compiled_calls
from .._engine.creation import next_sequence_number, watch_custom_functions, watch_torchscript
from .._engine.faults import Shield
from .._engine.graph import RawNode
from .._engine.live_pass import LivePass, PassWatcher
from .._engine.modes import Redispatcher, keep_fast_paths
from .._engine.native_passes import NativePassTrap
from .._engine.patches import Patches
from .._engine.proxy import EngineProxy
from .._engine.tensors import Specs
from .._model.records import PhaseKind
from .adoption import Adoption
from .described import DescribedPass
from .in_backward import InBackwardWatcher
from .names import Names
from .native_callers import NativeCallers
from .observer import Observation, ThreadObserver
from .origins import Origins
from .phases import PhaseClock
from .sites import NOWHERE, Sites
from .sources import FindCell, Sources


class Listener:
    """Something that follows every pass and phase while it is part of the session."""

    nearness = 0
    """Watchers of listeners with a higher value run nearer to each node."""

    def joined(self, session: "Session") -> None:
        pass

    def leaving(self, session: "Session") -> None:
        pass

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        return []

    def phase_changed(self, kind: PhaseKind | None) -> None:
        pass

    def phase_ended(
        self, kind: PhaseKind, native_id: int, start_ns: int, end_ns: int, label: str | None
    ) -> None:
        pass

    def notice(self, message: str) -> None:
        pass


class _NamesKeeper(PassWatcher):
    """Nested passes reuse the names found for the outermost."""

    def __init__(self, table: dict[LivePass, Names], live: LivePass, names: Names) -> None:
        self._table, self._live = table, live
        table[live] = names

    def finish(self, error: BaseException | None) -> None:
        names = self._table.pop(self._live)
        if self._live.parent not in self._table:
            names.close()


class Session:
    _lock: ClassVar = threading.RLock()
    _current: ClassVar["Session | None"] = None

    def __init__(self, frame: FrameType, find_cell: FindCell) -> None:
        self.sources = Sources(find_cell)
        self._sites = Sites(self.sources, frame.f_code)
        self.observation = Observation(self._sites, Redispatcher(), self, self.notice)
        self._trap = NativePassTrap(self._watch, self.notice)
        self._native_callers = NativeCallers(self._trap)
        self._origins = Origins(self._native_callers)
        self._first_thread = threading.get_native_id()
        self._specs = Specs()
        self._patches = Patches()
        self._adoption = Adoption(self._is_observed, self.observer, self.sources)
        self._local = threading.local()
        self._clocks: list[PhaseClock] = []
        self._put_on_by: dict[Listener, ThreadObserver] = {}
        self._listeners: list[Listener] = []
        self._names: dict[LivePass, Names] = {}

    @classmethod
    def join(cls, listener: Listener, frame: FrameType, find_cell: FindCell) -> "Session":
        """Starts following this thread and the engine. `frame` runs the code to be followed."""
        with cls._lock:
            session = cls._current = cls._current or cls(frame, find_cell)
            is_first = not session._listeners
            session._listeners = sorted([*session._listeners, listener], key=lambda x: x.nearness)
            if is_first:
                session._install()
            if not session._is_observed():
                session._put_on_by[listener] = session.observer()
                session.observer().put_on()
            session.observer().clock.close_forward()
            with Shield(session.notice, "the start of the recording"):
                listener.joined(session)
            return session

    def leave(self, listener: Listener) -> None:
        with self._lock:
            with Shield(self.notice, "the end of the recording"):
                listener.leaving(self)
            for clock in self._clocks:
                clock.close_forward()
            if observer := self._put_on_by.pop(listener, None):
                observer.take_off()
                self._local.observer = None
            self._listeners = [other for other in self._listeners if other is not listener]
            if not self._listeners:
                self._close()

    def _install(self) -> None:
        patches = self._patches
        EngineProxy(self._watch, self.notice, patches)
        patches.on_undo(self._trap.remove)
        with Shield(self.notice, "inference through nn.Transformer's fused kernels"):
            keep_fast_paths(patches)
        with Shield(self.notice, "the lines of custom Functions"):
            watch_custom_functions(patches, self._custom_function_begins)
        with Shield(self.notice, "the lines of TorchScript calls"):
            watch_torchscript(patches, self._torchscript_ran)
        with Shield(self.notice, "the lines of compiled functions"):
            watch_compiled_calls(patches, self._cross_compiled_call)
        with Shield(self.notice, "the lines of ops on other threads"):
            self._adoption.install(patches)

    def _close(self) -> None:
        Session._current = None
        self.observation.active = False
        self._patches.undo()
        # An observer can outlive the session on a busy thread, and must not keep nodes' metadata.
        self._origins.other_threads.clear()

    @classmethod
    def _close_in_forked_child(cls) -> None:
        """A DataLoader's worker inherits our patches, with nobody to read what they record."""
        cls._lock = threading.RLock()
        if cls._current is not None:
            cls._current._listeners = []
            cls._current._close()

    def _is_observed(self) -> bool:
        return getattr(self._local, "observer", None) is not None

    def observer(self) -> ThreadObserver:
        """This thread's observer, which is not necessarily on its stack of modes."""
        observer: ThreadObserver | None = getattr(self._local, "observer", None)
        if observer is None:
            is_first = threading.get_native_id() == self._first_thread
            log = self._origins.first_thread if is_first else self._origins.other_threads
            observer = self._local.observer = ThreadObserver(self.observation, log)
            self._clocks.append(observer.clock)
        return observer

    def _watch(self, live: LivePass, frame: FrameType, watchers: list[PassWatcher]) -> None:
        if live.parent is None and live.call.native_caller is None:
            self._adoption.adopt_if_users()
        observer = self.observer()
        sites = [NOWHERE] * len(live.graph.nodes)
        location = None
        with Shield(self.notice, "the lines of a pass"):
            observer.catch_up(next_sequence_number())
            sites = self._origins.sites_of(live.graph)
            location = self._sites.at(frame, None, observer.enclosing).location
        inherited = self._names.get(live.parent) if live.parent else None
        names = inherited or Names(self._sites, self.sources, frame)
        described = DescribedPass(live, location, sites, names, self._specs, self.notice, frame)
        watchers.append(InBackwardWatcher(described, self.observer))
        for listener in self._listeners:
            with Shield(self.notice, "a pass"):
                watchers += listener.watch(described)
        described.caller = None
        watchers.append(_NamesKeeper(self._names, live, names))

    @never_compiled
    def _custom_function_begins(self, node: RawNode, number: int, frame: FrameType) -> None:
        if self._is_observed():
            with Shield(self.notice, "the line of a custom Function"):
                self.observer().custom_function_begins(node, number, frame)
                self._native_callers.function_made(node)

    @never_compiled
    def _torchscript_ran(self, result: object, first: int, frame: FrameType) -> None:
        if self._is_observed():
            with Shield(self.notice, "the line of a TorchScript call"):
                observer = self.observer()
                observer.log.note(first, next_sequence_number(), observer.site_at(frame), result)

    def _cross_compiled_call(self, frame: FrameType) -> None:
        if self._is_observed():
            with Shield(self.notice, "the line of a compiled function"):
                self.observer().cross_compiled_call(frame)

    def notice(self, message: str) -> None:
        for listener in self._listeners:
            listener.notice(message)

    def phase_changed(self, kind: PhaseKind | None) -> None:
        for listener in self._listeners:
            listener.phase_changed(kind)

    def phase_ended(
        self, kind: PhaseKind, native_id: int, start_ns: int, end_ns: int, label: str | None
    ) -> None:
        for listener in self._listeners:
            listener.phase_ended(kind, native_id, start_ns, end_ns, label)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=Session._close_in_forked_child)
