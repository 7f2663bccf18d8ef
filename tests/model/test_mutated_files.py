"""Whatever is done to a saved trace, it is refused by name, or works in every output.

Set MUTATION_SEEDS for a longer run.
"""

import json
import os
from pathlib import Path
from random import Random

import pytest

import autograd_magic as am
from autograd_magic._model.files import to_json
from tests.model.mutations import mutated
from tests.support.capabilities import OTHERS_DEPRECATIONS
from tests.support.outputs import show_everywhere

SAMPLES = sorted((Path(__file__).parents[1] / "compatibility").glob("samples/*/*.json*"))
SEEDS = range(int(os.environ.get("MUTATION_SEEDS", len(SAMPLES))))

pytestmark = pytest.mark.filterwarnings(
    "error", OTHERS_DEPRECATIONS, "ignore:Glyph .* missing from"
)


def damaged(seed, path):
    """Mutations that load pile up, since drawing costs far more than loading."""
    random = Random(seed)
    document = json.loads(to_json(am.load(SAMPLES[seed % len(SAMPLES)])))
    del document["passes"][4:], document["phases"][8:], document["dropped"][4:]
    for _ in range(random.choice([15, 60, 240])):
        changed = mutated(document, random)
        path.write_text(json.dumps(changed))
        try:
            am.load(path)
        except am.TraceFileError as error:
            assert str(error).isprintable() and len(str(error)) < 500
        else:
            document = changed
    path.write_text(json.dumps(document))
    return am.load(path)


@pytest.mark.parametrize("seed", SEEDS)
def test_what_loads_can_be_shown_and_saved_again(seed, tmp_path):
    trace = damaged(seed, tmp_path / "in.json")
    show_everywhere(trace, tmp_path)
    assert to_json(am.load(tmp_path / "out.json.gz")) == (tmp_path / "out.json").read_bytes()
