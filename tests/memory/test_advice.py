"""Each piece of advice is applied, and its saving measured."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint, checkpoint_sequential

from benchmarks.workloads import gpt
from tests.support.capabilities import needs_saved_tensors

from .measuring import followed

pytestmark = needs_saved_tensors


def check(kind, step, words):
    """`step` takes whether to follow the advice."""
    before = followed(lambda: step(False))
    (advice,) = [x for x in before.advice if x.kind == kind]
    after = followed(lambda: step(True))
    rises = [x.peak_bytes - x.start_bytes for x in (before, after)]
    assert advice.saved_bytes == pytest.approx(rises[0] - rises[1], rel=0.2)
    assert words in advice.message and kind not in {x.kind for x in after.advice}
    return advice


@pytest.mark.parametrize("sizes", [(4, 128, 500, (4, 64)), (8, 64, 100, (8, 64))])
def test_checkpointing_blocks(sizes):
    model, run = gpt(*sizes)

    def step(is_advised):
        if is_advised:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        run()
        model.zero_grad()

    check("checkpoint", step, "transformer.h`")


def test_checkpointing_a_sequential():
    net = nn.Sequential(*(x for _ in range(18) for x in (nn.Linear(64, 64), nn.GELU())))
    x = torch.randn(2048, 64)

    def step(is_advised):
        out = checkpoint_sequential(net, 6, x, use_reentrant=False) if is_advised else net(x)
        out.sum().backward()
        net.zero_grad()

    check("checkpoint", step, "in 6 segments")


def test_logits_in_float32():
    head = nn.Linear(16, 4000).bfloat16()
    x, labels = torch.randn(512, 16).bfloat16(), torch.arange(512)

    def step(is_advised):
        F.cross_entropy(head(x) if is_advised else head(x).float(), labels).backward()
        head.zero_grad()

    assert "cross_entropy" in check("logits", step, "half precision").location.text


def test_a_variable_that_outlives_its_use():
    net = nn.Sequential(nn.Linear(64, 256), nn.Tanh(), nn.Linear(256, 1))

    def step(is_advised):
        raw = torch.randn(4096, 256)
        x = raw[:, :64].contiguous()
        if is_advised:
            del raw
        net(x).sum().backward()
        net.zero_grad()

    assert check("variable", step, "`raw`").location.text == "raw = torch.randn(4096, 256)"


def test_evaluation_with_gradients_on():
    net = nn.Sequential(*(x for _ in range(6) for x in (nn.Linear(64, 64), nn.GELU()))).eval()
    x = torch.randn(4096, 64)

    def step(is_advised):
        net(x[:8]).sum().backward()
        with torch.set_grad_enabled(not is_advised):
            net(x).mean().item()
        net.zero_grad()

    check("no_grad", step, "no_grad()")


@pytest.mark.parametrize(
    ("kind", "better"), [(torch.optim.AdamW, "fused=True"), (torch.optim.RMSprop, "foreach=False")]
)
def test_the_optimizers_temporaries(kind, better):
    net = nn.Sequential(*(nn.Linear(256, 256) for _ in range(16)))

    def step(is_advised):
        settings = eval(f"dict({better})") if is_advised else {"foreach": True}
        optimizer = kind(net.parameters(), **settings)
        net(torch.ones(1, 256)).sum().backward()
        optimizer.step()
        net.zero_grad()

    check("optimizer", step, better)


def test_a_lean_step_gets_none():
    net = nn.Linear(256, 256)
    assert followed(lambda: net(torch.ones(4, 256)).sum().backward()).advice == []


def test_checkpointing_an_encoder_and_a_decoder():
    net = nn.Transformer(32, 2, 4, 4, 256, dropout=0.0, batch_first=True)
    x = torch.randn(16, 32, 32)

    def step(is_advised):
        for layer in (*net.encoder.layers, *net.decoder.layers) if is_advised else ():
            layer.forward = partial(checkpoint, layer.forward, use_reentrant=False)
        net(x, x).square().sum().backward()
        net.zero_grad()

    message = check("checkpoint", step, "encoder.layers`").message
    assert "decoder.layers`" in message


def by_hand(q, k, v):
    return (q @ k.mT / 4).masked_fill(torch.ones(256, 256).tril() == 0, -1e9).softmax(-1) @ v


def attention_step(attend, device="cpu"):
    layers = [nn.Linear(16, 48, device=device) for _ in range(4)]
    x = torch.randn(2, 4, 256, 16, device=device)
    for layer in layers:
        x = attend(*layer(x).chunk(3, -1))
    x.sum().backward()


@pytest.mark.parametrize(
    ("attend", "words"),
    [(by_hand, "call F.scaled"), (partial(F.scaled_dot_product_attention, dropout_p=0.1), "fits")],
)
def test_attention_that_holds_its_weights(attend, words):
    fused = F.scaled_dot_product_attention
    check("attention", lambda is_advised: attention_step(fused if is_advised else attend), words)


def test_attention_on_the_meta_device_is_sized_for_a_fused_kernel_too():
    step = partial(attention_step, F.scaled_dot_product_attention)
    plain, fused = followed(partial(step, "meta"), "meta"), followed(step)
    (advice,) = [x for x in plain.advice if x.kind == "attention"]
    assert advice.saved_bytes == pytest.approx(plain.peak_bytes - fused.peak_bytes, rel=0.2)


def test_a_softmax_between_products_is_not_always_attention():
    a, b = torch.randn(4, 256, 8, requires_grad=True), torch.randn(4, 8, 256)
    memory = followed(lambda: ((a @ b).softmax(-1).mean() + (b @ a).sum()).backward())
    assert "attention" not in {x.kind for x in memory.advice}
