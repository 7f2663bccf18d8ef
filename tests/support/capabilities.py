"""What an older torch lacks. The tests of each loss are skipped."""

import pytest
import torch

from autograd_magic._torch.saved import CAN_READ_SAVED

SHOWS_BACKWARD_CALLS = "has_torch_function" in torch.autograd.backward.__code__.co_names
SAVED_IS_UNKNOWN = "Saved memory is unknown, because this version of torch does not show it."
needs_saved_tensors = pytest.mark.skipif(not CAN_READ_SAVED, reason="torch hides saved tensors")


def unexpected(notices):
    return [notice for notice in notices if CAN_READ_SAVED or notice != SAVED_IS_UNKNOWN]


OTHERS_DEPRECATIONS = "ignore::DeprecationWarning:(ipywidgets|matplotlib|pyparsing|traitlets)"
"""A filter of warnings. Colab's versions of these use what the others have deprecated."""
