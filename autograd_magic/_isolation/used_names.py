"""Finds out which of the user's variables a cell reads before it assigns them."""

import dis
import re
from collections.abc import Sequence
from types import CodeType

from .._process.code_objects import with_nested

_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FROM_DICT_OR_GLOBALS", "DELETE_NAME")


def mentioned(statements: Sequence[CodeType]) -> set[str]:
    """Every name in the code, those of attributes included."""
    return {name for s in statements for code in with_nested(s) for name in code.co_names}


def needed(statements: Sequence[CodeType]) -> tuple[set[str], set[str]]:
    """The names that the cell surely needs, and those that it may assign first."""
    sure: set[str] = set()
    maybe: set[str] = set()
    assigned: set[str] = set()
    perhaps_assigned: set[str] = set()
    for statement in statements:
        instructions = [i for code in with_nested(statement) for i in dis.get_instructions(code)]
        branches = any(i.is_jump_target for i in dis.get_instructions(statement))
        for instruction in instructions:
            name = instruction.argval
            if instruction.opname in ("STORE_NAME", "STORE_GLOBAL"):
                perhaps_assigned.add(name)
            elif instruction.opname in _LOADS and name not in assigned:
                (maybe if name in perhaps_assigned else sure).add(name)
            elif isinstance(name, str) and "get_ipython" in statement.co_names:
                maybe.update(re.findall(r"\w+", name))  # The code of another magic.
        if not branches:
            assigned |= {
                i.argval for i in dis.get_instructions(statement) if i.opname == "STORE_NAME"
            }
    return sure, maybe - sure
