"""Finds the code of the functions, classes and comprehensions inside other code."""

from collections.abc import Iterator
from types import CodeType


def inner_scopes(code: CodeType) -> list[CodeType]:
    """The code objects directly inside this one."""
    return [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def with_nested(code: CodeType) -> Iterator[CodeType]:
    pending = [code]
    while pending:
        code = pending.pop()
        yield code
        pending += inner_scopes(code)
