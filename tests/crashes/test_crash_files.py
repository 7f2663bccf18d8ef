"""Whatever a crash record holds, as much as is sound is shown."""

import json
from random import Random

import pytest

from autograd_magic._crashes import layout
from autograd_magic._crashes.postmortem import Postmortem
from autograd_magic._crashes.store import Store, stacks_of
from tests.model.mutations import mutated
from tests.support.names import ODD_NAMES
from tests.support.outputs import CONTROL_CHARACTER, as_a_kernel_sends

HEADER = {"notebook": "a", "began": 1.5, "cell": 2, "cell_file": "f", "environment": {"os": "x"}}
THREAD = {"native_id": 1, "name": "worker", "role": "python", "device": None}
REST = "\0".join(["cpu", "[2] float32", "3", "7", "cell.py", "y = f(x)"])


def shown(folder, header, thread, node, stacks=b""):
    slot = layout.block(thread, layout.THREAD_BYTES).ljust(layout.STATE_AT, b"\0")
    slot = (slot + layout.STATE.pack(2, True, 1, 0, 1, 1)).ljust(layout.NODE_AT, b"\0") + node
    content = layout.block(header, layout.HEADER_BYTES).ljust(layout.HEADER_BYTES, b"\0") + slot
    record = Store(folder, "another").new_path()
    record.write_bytes(content.ljust(layout.FILE_BYTES, b"\0"))
    stacks_of(record).write_bytes(stacks)
    postmortem = Postmortem(Store(folder, "this"))
    as_a_kernel_sends([repr(postmortem), postmortem._repr_html_()])
    assert not CONTROL_CHARACTER.search(repr(postmortem))
    return repr(postmortem)


@pytest.mark.parametrize("name", ODD_NAMES, ids=lambda name: ascii(name[:10]))
def test_no_name_displaces_the_line(tmp_path, name):
    header, thread = {**HEADER, "notebook": name}, {**THREAD, "name": name}
    text = shown(tmp_path, header, thread, layout.node_block(name, name, REST))
    assert "forward line: In[3], line 7: y = f(x)" in text and "torn" not in text


def test_blocks_of_nonsense_with_a_right_checksum(tmp_path):
    sound = {"header": HEADER, "thread": THREAD, "rest": REST.split("\0"), "passes": []}
    for seed in range(300):
        random = Random(seed)
        parts = {**sound, **mutated(sound, random)}
        if len(json.dumps(parts)) < 400:  # Or no record could hold it.
            rest = "\0".join(map(str, parts["rest"])) if isinstance(parts["rest"], list) else ""
            stacks = b'Fatal Python error: \x1b\nCurrent thread \n File "f", line %s in ' % (
                b"9" * random.choice([1, 5000])
            )
            node = layout.node_block("Op", "net", rest)
            text = shown(tmp_path, parts["header"], parts["thread"], node, stacks)
            assert "The kernel died" in text
