import pytest

from tests.real.running import Notebook
from tests.support.kernel import Kernel


@pytest.fixture(scope="package")
def notebook(tmp_path_factory):
    """One kernel for all of these files, since the libraries take long to import."""
    with Kernel(cwd=tmp_path_factory.mktemp("real")) as kernel:
        yield Notebook(kernel)
