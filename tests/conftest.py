import os

import pytest

from tests.support.kernel import Kernel

# Workers of pytest-xdist and their kernels would otherwise spin against each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

PRELUDE = """\
%load_ext autograd_magic
import torch
from torch import nn
import autograd_magic as am
"""


@pytest.fixture(scope="module")
def kernel():
    """One kernel for each test file, with the extension loaded and torch imported."""
    with Kernel() as running:
        running.check(PRELUDE)
        yield running


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
