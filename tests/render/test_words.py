import json
from pathlib import Path

import pytest

from autograd_magic._render import words

# The viewer's unit tests read the same file, so a number reads alike in both.
CASES = json.loads((Path(__file__).parent / "samples/numbers.json").read_text(encoding="utf-8"))


@pytest.mark.parametrize("kind", CASES)
def test_numbers_are_written_as_in_the_viewer(kind):
    assert [[value, getattr(words, kind)(value)] for value, _ in CASES[kind]] == CASES[kind]
