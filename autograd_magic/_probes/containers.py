"""Names the container that holds some tensors, and the line that puts things into it."""

import dis
import re
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from types import CodeType, FrameType, FunctionType

from torch import Tensor, nn

from .._model import Location
from .._process.code_objects import inner_scopes
from .._runtime.names import members_of, users_variables
from .._torch.modules import own_children
from .probe import Context
from .tags import Tag

_DEPTH = 4
_MAX_VISITED = 20_000
_ADDERS = ("append", "extend", "appendleft", "insert", "add", "setdefault", "STORE_SUBSCR", "+=")


def _contents(value: object) -> list[object] | None:
    for kind in (list, tuple, deque):
        if issubclass(type(value), kind):
            return list(islice(kind.__iter__(value), 256))  # type: ignore[arg-type]
    return list(islice(dict.values(value), 256)) if isinstance(value, dict) else None


def _storing_lines(code: CodeType, name: str) -> Iterator[int]:
    """The lines that load `name` and add to a container."""
    words: dict[int, set[object]] = {}
    starts = dict(dis.findlinestarts(code))
    line = code.co_firstlineno
    for instruction in dis.get_instructions(code):
        line = starts.get(instruction.offset) or line
        found = words.setdefault(line, set())
        found.update((instruction.opname, instruction.argrepr, *instruction.argrepr.split(", ")))
        if isinstance(instruction.argval, str):
            found.add(instruction.argval)
    return (line for line, found in words.items() if name in found and found & {*_ADDERS})


class ContainerFinder:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._methods: dict[int, CodeType] = {}  # Code from two runs of a cell compares equal.

    def find(self, tags: Sequence[Tag], start: FrameType) -> dict[str, list[Tag]]:
        wanted = {id(tensor): tag for tag in tags if (tensor := tag()) is not None}
        level = list(chain(*users_variables(self._context.session.sources, start)))
        held: dict[str, list[Tag]] = {}
        visited: set[int] = set()
        for _ in range(_DEPTH):
            deeper: list[tuple[str, object]] = []
            for name, value in level:
                if id(value) in visited or len(visited) > _MAX_VISITED:
                    continue
                visited.add(id(value))
                if type(value) is FunctionType:  # Such as a hook, which may run no op at all.
                    self._methods[id(value.__code__)] = value.__code__
                if issubclass(type(value), Tensor | FunctionType):
                    continue
                if found := self._held_by(value, wanted):
                    held[name] = found
                else:
                    deeper += self._members(name, value)
            level = deeper
        return held

    @staticmethod
    def _held_by(value: object, wanted: dict[int, Tag]) -> list[Tag]:
        """One from each entry, which may be a record of several values."""
        found = []
        for entry in _contents(value) or ():
            is_record = len(parts := _contents(entry) or []) < 16
            parts = parts if is_record else []
            mine = [wanted[id(part)] for part in (entry, *parts) if id(part) in wanted]
            if len({tag.iteration for tag in mine}) == 1:
                found.append(mine[0])
        return found if len(found) > 2 else []

    def _members(self, name: str, value: object) -> list[tuple[str, object]]:
        if issubclass(type(value), nn.Module):
            state = {**vars(value), **own_children(value)}  # type: ignore[arg-type]
            members = [(f"{name}.{key}", item) for key, item in state.items() if key[0] != "_"]
        else:
            members = list(members_of(name, value))
        if members:
            methods = list(vars(type(value)).values())
            codes = [m.__code__ for m in methods if type(m) is FunctionType]
            self._methods.update((id(code), code) for code in codes)
        return members

    def storing_line(self, holder: str, made_at: Location | None) -> Location | None:
        """The line that adds to the holder, if there is a clear candidate."""
        sources = self._context.session.sources
        variable = re.findall(r"\w+", re.sub(r"\[.*?\]", "", holder))[-1]
        keys = re.findall(r"\['(.*?)'\]$", holder)
        lines: list[Location] = []
        codes = [*sources.users_code(), *self._methods.values()]
        codes += [x for code in codes for x in inner_scopes(code)]
        for code in {id(code): code for code in codes}.values():
            if sources.line_in(code, code.co_firstlineno) is None:
                continue
            found = set(_storing_lines(code, variable))
            exact = found.intersection(_storing_lines(code, keys[0])) if keys else found
            lines += filter(None, (sources.line_in(code, line) for line in exact or found))
        lines.sort(key=lambda location: (location.file, location.line))
        nearby = [x for x in lines if made_at and x.file == made_at.file]
        later = [x for x in nearby if made_at and x.line >= made_at.line]
        return next(iter(later or nearby or lines), None)
