"""`--break-at`: pauses before the nodes that match, with what they are about to use."""

import difflib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

import torch

from .._capture.described import DescribedPass
from .._capture.session import Listener
from .._capture.small_values import numbered
from .._engine.live_pass import Gradients, PassWatcher
from .._engine.saved import Unreadable, saved_tensors
from .._engine.tensors import dense_values, unwatched
from .._model import Location
from .guarded_pass import running

Choice = Literal["step", "continue", "finish", "quit"]


@dataclass(frozen=True)
class Pause:
    heading: str
    location: Location | None
    variables: dict[str, Any]


def _has_nonfinite(gradients: Gradients) -> bool:
    with unwatched():
        values = (dense_values(gradient) for gradient in gradients if gradient is not None)
        return any(value is not None and not torch.isfinite(value).all() for value in values)


def _saved_by(node: object) -> dict[str, torch.Tensor]:
    try:
        return numbered(saved_tensors(node))
    except Unreadable:
        return {}


def _tails(path: str) -> list[str]:
    parts = path.split(".")
    return [".".join(parts[start:]) for start in range(len(parts))]


class BreakAt(Listener):
    nearness = 60  # Outside the recorder, so that the pause is in no node's time.

    def __init__(
        self, pattern: str, main_file: str | None, pause: Callable[[Pause], Choice]
    ) -> None:
        self.pattern, self._main_file, self._pause = pattern, main_file, pause
        self.is_stepping = self.is_off = self._has_paused = False
        self._seen: set[str] = set()
        self._one_at_a_time = threading.RLock()

    def watch(self, described: DescribedPass) -> list[PassWatcher]:
        return [] if self.is_off else [_Breakpoints(self, described)]

    def matching(self, described: DescribedPass) -> set[int]:
        columns = described.columns
        if self.pattern.isdecimal():
            # The traced cell's line if it made nodes, or else that line of an earlier cell or file.
            lines = {
                i: at for i, at in enumerate(columns.location) if at and not columns.parameter[i]
            }
            self._seen |= {str(at.line) for at in lines.values()}
            found = {i for i, at in lines.items() if at.line == int(self.pattern)}
            return {i for i in found if lines[i].file == self._main_file} or found
        paths = {path for path in (*columns.module, *columns.parameter) if path}
        names = {name: name.rpartition("::")[2] for name in set(columns.name)}
        classes = described.names.by_class()
        self._seen |= {*paths, *names.values(), *classes}
        of_class = tuple(f"{path}." for path in classes.get(self.pattern, ()))
        hit_paths = {p for p in paths if self._matches_path(p) or f"{p}.".startswith(of_class)}
        hit_names = {name for name, short in names.items() if self._matches_name(short, name)}
        rows = enumerate(zip(columns.name, columns.module, columns.parameter, strict=True))
        return {i for i, (name, *owners) in rows if name in hit_names or hit_paths & set(owners)}

    def _matches_name(self, short: str, name: str) -> bool:
        pattern = self.pattern.lower()
        patterns = (pattern, f"{pattern}[0-9]", f"{pattern}backward", f"{pattern}backward[0-9]")
        return name == self.pattern or any(fnmatchcase(short.lower(), p) for p in patterns)

    def _matches_path(self, path: str) -> bool:
        """A module matches with or without its variable's name, and takes in those inside it."""
        pattern = self.pattern
        return any(
            f"{tail}.".startswith(f"{pattern}.") or fnmatchcase(tail, pattern)
            for tail in _tails(path)
        )

    def pause(self, pause: Pause) -> Choice:
        with self._one_at_a_time:
            self._has_paused = True
            choice = self._pause(pause)
        self.is_stepping, self.is_off = choice == "step", choice in ("finish", "quit")
        return choice

    def miss(self) -> str | None:
        """What to say if it never paused."""
        if self._has_paused:
            return None
        if self.pattern == "nan":
            return "--break-at nan: no node received or produced a NaN or an infinity."
        if self.pattern.isdecimal():
            near = sorted(self._seen, key=lambda line: abs(int(line) - int(self.pattern)))[:5]
        else:
            options = {tail.lower(): tail for seen in sorted(self._seen) for tail in _tails(seen)}
            found = difflib.get_close_matches(self.pattern.lower(), options, n=5, cutoff=0.4)
            near = [options[option] for option in found]
        hint = f" Near matches: {', '.join(near)}." if near else ""
        return f"--break-at {self.pattern} matched no node that ran.{hint}"


class _Breakpoints(PassWatcher):
    def __init__(self, owner: BreakAt, described: DescribedPass) -> None:
        self._owner, self._live, self._columns = owner, described.live, described.columns
        self._on_nan = owner.pattern == "nan"
        self._matches = set() if self._on_nan else owner.matching(described)
        self._incoming: dict[int, Gradients] = {}
        self.before_node = self._node_begins
        if self._on_nan:
            self.after_node = self._node_ends

    def _node_begins(self, index: int, gradients: Gradients) -> None:
        owner = self._owner
        if owner.is_off:
            return
        is_root_nan = self._on_nan and index in self._live.graph.roots and _has_nonfinite(gradients)
        if owner.is_stepping or index in self._matches or is_root_nan:
            self._pause(index, "Before", {"grads": gradients})
        # A leaf is left out, because it could not take over a gradient that we held.
        is_leaf = index in self._live.graph.leaves
        if self._on_nan and not is_leaf and not _has_nonfinite(gradients):
            self._incoming[index] = gradients

    def _node_ends(self, index: int, gradients: Gradients) -> None:
        incoming = self._incoming.pop(index, None)
        if incoming is not None and not self._owner.is_off and _has_nonfinite(gradients):
            self._pause(index, "NaN or Inf came out of", {"grads": incoming, "outputs": gradients})

    def _pause(self, index: int, when: str, gradients: dict[str, Any]) -> None:
        guarded, node = running[self._live], self._live.graph.nodes[index]
        location = self._columns.location[index]
        position = f"node {guarded.begun:,} of {guarded.total:,}"
        variables = {
            "node": node,
            **gradients,
            "grad": gradients["grads"][0] if gradients["grads"] else None,
            "saved": _saved_by(node),
            "location": location,
            "module": self._columns.module[index],
        }
        pause = Pause(f"{when} {position} ({guarded.label(index)})", location, variables)
        try:
            choice = self._owner.pause(pause)
        finally:
            variables.clear()
        if choice == "quit":
            guarded.quit_at(index)

    def finish(self, error: BaseException | None) -> None:
        self._incoming.clear()
