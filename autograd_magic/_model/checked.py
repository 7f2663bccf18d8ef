"""Reads values out of untrusted JSON, and names the place of any that is wrong.

Also writes the numbers that JSON lacks, as they are read here.
"""

import math
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from .errors import TraceFileError

Value = TypeVar("Value")
Reader = Callable[[Any], Value]


class BadValue(TraceFileError):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.path = ""

    def __str__(self) -> str:
        return f"{self.path.lstrip('.') or 'the document'} {self.args[0]}"

    def inside(self, step: str) -> "BadValue":
        self.path = step + self.path
        return self


def unexpected(value: object, expected: str) -> BadValue:
    return BadValue(f"should be {expected}, but is {reprlib.repr(value):.40}")


def _exactly(kind: type[Value], description: str) -> Reader[Value]:
    def read(value: Any) -> Value:
        if type(value) is not kind:
            raise unexpected(value, description)
        return value

    return read


text = _exactly(str, "text")
boolean = _exactly(bool, "true or false")
_array = _exactly(list, "a list")
_object = _exactly(dict, "an object")


def integer(value: Any) -> int:
    # Some JSON tools write every number with a decimal point.
    if type(value) is not int and not (type(value) is float and value.is_integer()):
        raise unexpected(value, "a whole number")
    if not -(2**63) <= value < 2**63:
        raise unexpected(value, "a whole number that fits in 64 bits")
    return int(value)


def number(value: Any) -> float:
    if type(value) not in (int, float) and value not in ("nan", "inf", "-inf"):
        raise unexpected(value, "a number")
    try:
        return float(value)
    except OverflowError:
        raise unexpected(value, "a number that fits in 64 bits") from None


def json_number(value: float | None) -> float | str | None:
    """JSON has no NaN or infinity, so those are written as "nan" and "inf"."""
    return value if value is None or math.isfinite(value) else str(value)


def json_numbers(value: Any) -> Any:
    """Applies `json_number` throughout lists and dictionaries."""
    if isinstance(value, dict):
        return {name: json_numbers(item) for name, item in value.items()}
    return list(map(json_numbers, value)) if isinstance(value, list) else json_number(value)


def norm(value: Any) -> float:
    if (size := number(value)) < 0:
        raise unexpected(value, "zero or more")
    return size


def finite_norm(value: Any) -> float:
    if not math.isfinite(size := norm(value)):
        raise unexpected(value, "a finite number")
    return size


def optional(read: Reader[Value]) -> Reader[Value | None]:
    return lambda value: None if value is None else read(value)


def one_of(choices: Sequence[str]) -> Reader[Any]:
    def read(value: Any) -> Any:
        if value not in choices:
            raise unexpected(value, "one of " + ", ".join(choices))
        return value

    return read


def row_of(table: Sequence[Value]) -> Reader[Value]:
    def read(value: Any) -> Value:
        if not 0 <= (index := integer(value)) < len(table):
            raise unexpected(value, f"an index below {len(table)}")
        return table[index]

    return read


def list_of(
    read: Reader[Value], length: int | None = None, *, nulls: bool = False
) -> Reader[list[Value]]:
    """`nulls` is as `optional(read)`, and saves a call for each entry."""

    def read_all(value: Any) -> list[Value]:
        items = _array(value)
        if length is not None and len(items) != length:
            raise BadValue(f"should have {length} entries, but has {len(items)}")
        results: list[Any] = []
        try:
            for item in items:
                results.append(item if nulls and item is None else read(item))
        except BadValue as error:
            raise error.inside(f"[{len(results)}]") from None
        return results

    return read_all


def field(value: Any, name: str, read: Reader[Value]) -> Value:
    members = _object(value)
    try:
        if name not in members:
            raise BadValue("is missing")
        return read(members[name])
    except BadValue as error:
        raise error.inside(f".{name:.80}") from None


def dict_of(read: Reader[Value]) -> Reader[dict[str, Value]]:
    return lambda value: {name: field(value, name, read) for name in _object(value)}


def record(build: Callable[..., Value], **readers: Reader[Any]) -> Reader[Value]:
    """Reads an object's members into the like-named arguments of `build`."""
    return lambda value: build(**{name: field(value, name, read) for name, read in readers.items()})
