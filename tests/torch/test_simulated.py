import pytest
from torch.utils import backend_registration

from tests.support.needs import need
from tests.support.process import run_script
from tools.prerequisites import COMPILER

MODELS = {
    "nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.ReLU(True))": (3, 4),
    "nn.Sequential(nn.Conv2d(2, 3, 3), nn.MaxPool2d(2), nn.ConvTranspose2d(3, 1, 2))": (2, 2, 6, 6),
    "nn.GRUCell(4, 3)": (2, 4),
    "nn.LSTM(4, 3)": (5, 2, 4),
}


@pytest.mark.parametrize("model", MODELS)
def test_it_computes_what_the_cpu_does(sim_kernel, model):
    sim_kernel.check(f"""
def gradients(device):
    torch.manual_seed(0)
    net = {model}.to(device)
    net(torch.randn{MODELS[model]}.to(device))[0].square().sum().backward()
    return [parameter.grad.cpu() for parameter in net.parameters()]
torch.testing.assert_close(gradients("sim:1"), gradients("cpu"))
""")


@pytest.mark.parametrize(
    ("expression", "is_refused"),
    [
        ("on_device + torch.ones(2)", True),
        ("on_device * on_device.to('sim:1')", True),
        ("torch.cat([on_device, torch.ones(2)])", True),
        ("nn.Linear(2, 2).to('sim:0')(torch.ones(2))", True),
        ("torch.ones(()).add_(on_device.sum())", True),
        ("on_device * torch.tensor(2.0)", False),
        ("on_device[torch.tensor([1])]", False),
        ("torch.ones(2).copy_(on_device)", False),
    ],
)
def test_it_refuses_mixed_operands_as_cuda_does(sim_kernel, expression, is_refused):
    result = sim_kernel.run(f"on_device = torch.ones(2, device='sim:0')\n{expression}")
    assert result.ok != is_refused
    assert ("to be on the same device" in result.traceback) == is_refused


def test_it_is_labelled_and_can_be_asked_for_again(sim_kernel):
    assert "simulated" in sim_kernel.check("torch.ones(1, device=am.simulate_devices()[0])").value


REFUSAL = """
import torch, autograd_magic as am
w = torch.ones((), requires_grad=True)
{before}
try:
    am.simulate_devices()
except RuntimeError as error:
    print(error)
w.backward()
"""


@pytest.mark.parametrize(
    ("before", "has_compiler", "words"),
    [
        ("w.backward()", True, "Restart the kernel"),
        ("", False, "no C++ compiler"),
        (
            "torch.utils.backend_registration._setup_privateuseone_for_python_backend('npu')",
            True,
            "Use device='npu'",
        ),
    ],
)
def test_it_refuses_with_the_reason_and_leaves_torch_working(tmp_path, before, has_compiler, words):
    if not hasattr(backend_registration, "_setup_privateuseone_for_python_backend"):
        before, words = "", "Upgrade to torch"
    elif has_compiler:
        need(COMPILER)
    bare = {} if has_compiler else {"PATH": "", "CXX": "", "XDG_CACHE_HOME": str(tmp_path)}
    said = run_script(tmp_path, REFUSAL.format(before=before), env=bare).stdout
    assert words in said and "pool thread" in said


def test_moving_a_model_keeps_its_parameters_and_their_ties(sim_kernel):
    sim_kernel.check(
        "%%backward_trace --quiet\nnet = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))\n"
        "net[1].weight = weight = net[0].weight\nnet.to('sim:0')\n"
        "weight.data = torch.zeros(2, 2, device='sim:0')"
    )
    assert sim_kernel.eval("net[0].weight is net[1].weight is weight")
    assert sim_kernel.eval("(weight.device.type, weight.tolist())") == ("sim", [[0, 0], [0, 0]])


def test_a_leaf_can_be_the_root(sim_kernel):
    sim_kernel.check(
        "%%backward_trace --quiet -o trace\n"
        "leaf = torch.ones((), device='sim:0', requires_grad=True)\nleaf.backward()"
    )
    assert sim_kernel.eval("[node.parameter for node in trace.passes[0].nodes]") == ["leaf"]
    assert sim_kernel.eval("(trace.notices, leaf.grad.item())") == ([], 1)
