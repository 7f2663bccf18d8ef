"""A program written against one release's manual runs on every later release."""

import re
from pathlib import Path

import pytest

from tests.support.kernel import Kernel

PROGRAMS = sorted(Path(__file__).parent.glob("program_*.ipy"))
_CELL = re.compile(r"(?ms)^# %%(?: raises (\w+))?(?: types ([^\n]*))?\n(.*?)(?=^# %%|\Z)")


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.stem)
def test_every_documented_name_argument_and_flag_still_works(path, tmp_path):
    with Kernel(cwd=tmp_path) as kernel:
        for error, typed, code in _CELL.findall(path.read_text(encoding="utf-8")):
            answers = typed.split(" | ") if typed else []
            result = kernel.run(code, on_input=lambda _, left=answers: left.pop(0))
            assert result.error == (error or None), f"{code}\n{result.traceback}"
            assert answers == [], code
