"""Real kernels that really die."""

import os
import stat

import pytest

from autograd_magic._crashes import layout
from autograd_magic._crashes.exit_status import describe_exit
from autograd_magic._crashes.postmortem import Postmortem
from autograd_magic._crashes.store import MAX_RECORDS, Store
from tests.support.crashing import DEFINITIONS, FORWARD_LINE, SEGFAULT
from tests.support.kernel import PRELUDE, Kernel
from tests.support.stopping import wait_until

STEP = "net(torch.ones(4, 3).to(net[0].weight.device)).sum().backward()"


def kernel_for(folder, notebook="gan.ipynb"):
    return Kernel(env={**os.environ, "IPYTHONDIR": str(folder), "JPY_SESSION_NAME": notebook})


def records_in(folder, notebook="gan.ipynb"):
    return Store(folder / "autograd_magic" / "crashes", notebook)


def crash(folder, set_up, cell):
    with kernel_for(folder) as doomed:
        doomed.check(PRELUDE)
        doomed.check(DEFINITIONS)
        doomed.check(set_up)
        doomed.client.execute(cell)
        wait_until(lambda: not doomed.manager.is_alive())


@pytest.fixture(scope="module")
def after_segfault(tmp_path_factory):
    folder = tmp_path_factory.mktemp("segfault")
    crash(folder, f"{SEGFAULT}\nnet.to(am.simulate_devices()[1])", f"%%backward_trace\n{STEP}")
    return folder


def test_the_next_kernel_says_where_a_device_thread_died(after_segfault):
    with kernel_for(after_segfault, "other.ipynb") as other:
        assert other.check("%load_ext autograd_magic").stdout == ""
    with kernel_for(after_segfault) as restarted:
        note = restarted.check("%load_ext autograd_magic").stdout
        assert note.count("\n") == 1 and "%autograd_postmortem" in note
        text = restarted.check("%autograd_postmortem").text
        assert restarted.check("%reload_ext autograd_magic").stdout == ""
        assert restarted.eval("'torch' in sys.modules") is False
    for fact in (
        "in the backward phase",
        "Segmentation fault",
        "Thread pt_autograd_1 (autograd device) was in DieBackward",
        "module: net.1",
        f"line {FORWARD_LINE}: return Die.apply(x)",
        "device: sim:1",
        "[4, 5] float32",
        "in backward",
        "- torch: 2.",
        "- torch_installed_by:",
        "- cudnn:",
    ):
        assert fact in text


def test_records_are_private(after_segfault):
    folder = records_in(after_segfault).folder
    assert {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in (folder, *folder.iterdir())} == {
        0
    }


def test_another_notebooks_record_is_shown_as_such(after_segfault, tmp_path):
    content = records_in(after_segfault).best().read_bytes()
    records_in(tmp_path).new_path().write_bytes(content)
    assert "from another: gan.ipynb" in repr(Postmortem(records_in(tmp_path, "other.ipynb")))
    records_in(tmp_path, "other.ipynb").new_path().write_bytes(content)
    assert records_in(tmp_path).is_this_notebooks(records_in(tmp_path).best())


@pytest.mark.parametrize(
    "where", [5, 30, layout.HEADER_BYTES + layout.SLOT_BYTES + layout.NODE_AT + 20]
)
@pytest.mark.parametrize("damage", ["cut", "flip"])
def test_a_torn_record_gets_a_message(after_segfault, tmp_path, where, damage):
    content = bytearray(records_in(after_segfault).best().read_bytes())
    content[where] ^= 0xFF
    records_in(tmp_path).new_path().write_bytes(content[:where] if damage == "cut" else content)
    assert "torn" in repr(Postmortem(records_in(tmp_path)))


def test_the_number_of_records_is_bounded(tmp_path):
    for _ in range(MAX_RECORDS + 5):
        records_in(tmp_path).new_path().write_bytes(b"dead")
    assert len(records_in(tmp_path).abandoned()) == MAX_RECORDS


def test_a_guarded_cell_that_is_killed_leaves_a_record(tmp_path):
    crash(tmp_path, "die = lambda: os.kill(os.getpid(), signal.SIGKILL)\n%autograd_guard on", STEP)
    text = repr(Postmortem(records_in(tmp_path)))
    assert "cell In[5]" in text and "killed" in text
    assert "Thread MainThread (main) was in DieBackward, node 6 of 10" in text


def test_an_abort_in_the_forward_names_the_phase_and_the_line(tmp_path):
    crash(tmp_path, "pass", "%%backward_trace\nhidden = net[0](torch.ones(3))\nos.abort()")
    text = repr(Postmortem(records_in(tmp_path)))
    assert "in the forward phase" in text and "Aborted" in text and "at line 3" in text


def test_a_live_kernel_is_not_taken_for_dead_and_a_clean_end_leaves_nothing(tmp_path):
    def look(prompt):
        seen.append((len(list(records.folder.glob("*.record"))), records.abandoned()))
        return ""

    records, seen = records_in(tmp_path), []
    with kernel_for(tmp_path) as alive:
        alive.check(PRELUDE)
        result = alive.check(
            "%%backward_trace --quiet\n%autograd_postmortem\ninput()", on_input=look
        )
        assert "no record" in result.text
        assert seen == [(1, [])]
        assert list(records.folder.iterdir()) == []

        (tmp_path / "a file").touch()
        alive.check(f"%config AutogradMagics.crash_folder = {str(tmp_path / 'a file' / 'x')!r}")
        assert "No crash record" in alive.check("%%backward_trace --quiet\n1").stderr
        assert alive.check("%%backward_trace --quiet\n1").stderr == ""


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (-11, "SIGSEGV (a segmentation fault"),
        (-9, "out of memory"),
        (0xC0000005, "0xC0000005 (an access violation"),
        (0xC0000005 - 2**32, "0xC0000005 (an access violation"),
        (0xC0001234, "0xC0001234"),
        (3, "exit status 3"),
    ],
)
def test_exit_statuses_are_decoded(status, words):
    assert words in describe_exit(status)
