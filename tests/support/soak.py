"""Randomly timed interrupts of a training loop in a real kernel."""

import random
import tempfile
import time
from collections import Counter
from pathlib import Path

# The cell waits until all signals are sent: ipykernel hangs if one lands in its own reply code.
CELL = """account = None
try:
    training.run_until_interrupted()
except KeyboardInterrupt as stop:
    account = str(stop)
    wait_until(all_sent.exists)
"""


def soak(kernel, training, devices, interrupts, seed=0):
    """Returns how many interrupts landed where. Half go to traced cells, half to guarded ones."""
    chance, landings = random.Random(seed), Counter()

    def press(message):
        if message["msg_type"] == "stream" and "training" in message["content"]["text"]:
            time.sleep(chance.uniform(0, 0.04))
            kernel.manager.interrupt_kernel()
            if chance.random() < 0.3:
                landings["sent as pairs"] += 1
                time.sleep(chance.choice([0, 0.0002, 0.001]))
                kernel.manager.interrupt_kernel()
            all_sent.touch()

    with tempfile.TemporaryDirectory() as folder:
        all_sent = Path(folder) / "all sent"
        kernel.check(
            "from pathlib import Path\nfrom tests.support.trainings import TRAININGS\n"
            "from tests.support.stopping import wait_until\n"
            f"training = TRAININGS[{training!r}]({devices!r})\n"
            f"all_sent = Path({str(all_sent)!r})\n"
            "%autograd_guard on"
        )
        for number in range(interrupts):
            all_sent.unlink(missing_ok=True)
            heading = "%%backward_trace --quiet\n" if number % 2 else ""
            result = kernel.run(heading + CELL, on_message=press)
            assert result.ok or result.error == "KeyboardInterrupt", result.traceback
            account = kernel.eval("(training.settle(), account)[1]")
            assert account is not None or not result.ok, "lost"
            landings[" ".join((account or "").split()[:3]) or "elsewhere"] += 1
            landings["stops"] += 1
            landings["pairs that raised twice"] += not result.ok
    kernel.check("%autograd_guard off")
    assert kernel.eval("training.finish()")
    return landings
