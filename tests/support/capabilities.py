"""What an older torch lacks. Each loss comes with a message, and its tests are skipped."""

import pytest

from autograd_magic._engine.saved import CAN_READ_SAVED

SAVED_IS_UNKNOWN = "Saved memory is unknown, because this version of torch does not show it."
needs_saved_tensors = pytest.mark.skipif(not CAN_READ_SAVED, reason="torch hides saved tensors")


def unexpected(notices):
    return [notice for notice in notices if CAN_READ_SAVED or notice != SAVED_IS_UNKNOWN]
