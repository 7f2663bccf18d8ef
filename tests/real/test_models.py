"""Whole training steps in a real kernel, against an independent walk and torch.profiler."""

import pytest

from tests.support.capabilities import unexpected

SET_UP = """
from benchmarks import workloads
from tests.support.capabilities import unexpected
from tests.support import oracles
from transformers import GPT2Config, GPT2LMHeadModel, ResNetConfig, ResNetForImageClassification
"""

MODELS = {
    "resnet": (
        "model = ResNetForImageClassification(ResNetConfig(layer_type='basic', depths=[2] * 4,"
        " embedding_size=8, hidden_sizes=[8, 16, 32, 64], num_labels=10))",
        "losses = [model(torch.randn(4, 3, 32, 32), labels=torch.arange(4)).loss]\n"
        "losses[0].backward()",
        "model.resnet.encoder.stages.1.layers.0.shortcut.convolution",
    ),
    "gpt2": (
        "model = GPT2LMHeadModel(GPT2Config(n_layer=2, n_embd=32, n_head=2, vocab_size=99))",
        "tokens = torch.randint(99, (2, 8))\n"
        "losses = [model(input_ids=tokens, labels=tokens).loss]\nlosses[0].backward()",
        "model.transformer.h.1.mlp.c_fc",
    ),
    "lstm": (
        "model = nn.LSTMCell(4, 8)",
        "state = None\nfor frame in torch.randn(50, 2, 4):\n    state = model(frame, state)\n"
        "losses = [state[0].square().mean()]\nlosses[0].backward()",
        "model",
    ),
    "gan": (
        "model = nn.ModuleDict({'maker': nn.Sequential(nn.Linear(2, 4), nn.Tanh()),"
        " 'critic': nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))})\n"
        "for_maker, for_critic = (torch.optim.Adam(m.parameters()) for m in model.values())",
        "fake = model.maker(torch.randn(8, 2))\n"
        "losses = [(model.critic(fake.detach()) - model.critic(torch.randn(8, 4))).mean()]\n"
        "losses[0].backward()\nfor_critic.step()\n"
        "losses.append(-model.critic(fake).mean())\nlosses[1].backward()\nfor_maker.step()",
        "model.critic.2",
    ),
}
RESULTS = (
    "[oracles.bits(t) for v in model.state_dict(keep_vars=True).values() for t in (v, v.grad)]"
)


@pytest.mark.parametrize("name", MODELS)
def test_the_trace_is_the_true_graph_in_the_true_order(kernel, name):
    build, step, a_module = MODELS[name]
    kernel.check(f"{SET_UP}torch.manual_seed(0)\n{build}")
    kernel.check(f"with torch.profiler.profile() as profile:\n    exec({step!r})")
    kernel.check(f"expected = {RESULTS}\ntorch.manual_seed(0)\n{build}")
    result = kernel.check(f"%%backward_trace -o trace\n{step}")

    assert result.stderr == ""
    assert kernel.eval(f"expected == {RESULTS}")
    assert kernel.eval("[*map(oracles.recorded, trace.passes)] == [*map(oracles.walked, losses)]")
    assert kernel.eval("oracles.recorded_order(trace)") == kernel.eval(
        "oracles.profiled_order(profile)"
    )
    kernel.check("nodes = [node for run in trace.passes for node in run.nodes]")
    assert kernel.eval(
        "all(n.duration_ns > 0 and n.thread.role == 'main' and n.device == 'cpu'"
        " and n.location.file == trace.main_file and n.grad_norm is not None for n in nodes)"
    )
    assert a_module in kernel.eval("[n.module for n in nodes if not n.parameter]")
    assert kernel.eval("{n.parameter for n in nodes} - {None}") == kernel.eval(
        "{name for name, _ in model.named_parameters('model')}"
    )
    assert unexpected(kernel.eval("trace.notices")) == []
