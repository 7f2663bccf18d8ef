import pytest

import autograd_magic as am
from tests.render.browser import chromium
from tests.support.process import run_script


@pytest.fixture(scope="module")
def browser():
    # Not for the whole session: Playwright keeps an event loop running while it is open.
    with chromium() as running:
        yield running


@pytest.fixture(scope="session")
def two_devices(tmp_path_factory):
    """Made in a process of its own, since simulated devices must come before any backward."""
    folder = tmp_path_factory.mktemp("two-devices")
    script = """
        import torch, autograd_magic as am
        am.simulate_devices()
        x = torch.ones(4, requires_grad=True)
        with am.record() as recording:
            (x.to("sim:0") * 2).to("sim:1").exp().cpu().sum().backward()
        recording.trace.save("trace.json")
    """
    run_script(folder, script)
    return am.load(folder / "trace.json")
