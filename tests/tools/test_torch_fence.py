"""What the lint of torch's private API refuses, and what it lets through."""

import pytest

from tools.torch_fence import problems

FILES = {
    "_torch/private.py": '_find("Tensor._version")\nkeys = _find("_C._dispatch_keys")',
    "_torch/tensors.py": "def version(tensor): return tensor._version",
    "_probes/ours.py": "class Ours:\n    def _close(self): self._version = 1",
}


def problems_with(folder, file, source):
    for name, text in {**FILES, file: source}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    return list(problems(folder))


@pytest.mark.parametrize("package", ["_probes", "_torch"])
@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "import torch; torch._C",
        "import torch as t; t.ops.aten._foreach_norm",
        "from torch import _C",
        "from torch.utils._pytree import tree_map",
        "from torch.utils import backend_registration as b; b._setup()",
        "sys.modules['torch._dynamo.utils']",
        "node._saved_result",
        "getattr(module, '_buffers', None)",
        "vars(module)['_buffers']",
    ],
)
def test_an_unchecked_name_is_refused_everywhere(tmp_path, package, source):
    (problem,) = problems_with(tmp_path, f"{package}/new.py", source)
    assert f"{package}/new.py:1: " in problem


def test_a_checked_attribute_stays_inside_even_if_we_have_one_of_that_name(tmp_path):
    (problem,) = problems_with(tmp_path, "_probes/new.py", "tensor._version")
    assert "_version belongs in _torch/" in problem


def test_our_own_names_and_pythons_pass(tmp_path):
    source = "import sys, torch; sys._getframe(); torch.__version__; ours._close()"
    assert problems_with(tmp_path, "_stop/new.py", source) == []
