"""What a comparison blames, on real layers."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.checkpoint import checkpoint

import autograd_magic as am
from benchmarks.workloads import gpt
from tests.support import oracles


def traced(step, seed=0, **options):
    torch.manual_seed(seed)
    return oracles.traced(step, **{"values": True, **options})


def text_of(node):
    return node.location.text


@pytest.fixture
def net():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(16, 32), nn.GELU(), nn.Dropout(0.1), nn.Linear(32, 16))


X = torch.randn(8, 16, generator=torch.Generator().manual_seed(1))


def transformer(family, attention):
    import transformers

    sizes = {"vocab_size": 100, "attn_implementation": attention}
    layers = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    layers |= {"intermediate_size": 64, **sizes}
    torch.manual_seed(0)
    if family == "gpt2":
        config = transformers.GPT2Config(n_layer=2, n_embd=32, n_head=4, **sizes)
        model = transformers.GPT2LMHeadModel(config)
    elif family == "bert":
        model = transformers.BertForMaskedLM(transformers.BertConfig(**layers))
    else:
        config = transformers.LlamaConfig(num_key_value_heads=2, **layers)
        model = transformers.LlamaForCausalLM(config)
    tokens = torch.randint(3, 100, (2, 12))
    return model.eval(), lambda: model(input_ids=tokens, labels=tokens, use_cache=False).loss


FAMILIES = pytest.mark.parametrize("family", ["gpt2", "bert", "llama"])


@FAMILIES
def test_eager_and_fused_attention_agree_by_other_ops(family):
    a, b = (traced(lambda x=x: transformer(family, x)[1]().backward()) for x in ("eager", "sdpa"))
    found = am.compare(a, b)
    assert found.same and not found.first_forward and not found.first_gradient, found
    assert any("Softmax" in x.a.name for x in found.differences if x.kind == "only in a")
    assert any("Attention" in x.b.name for x in found.differences if x.kind == "only in b")


def test_a_wrong_scale_in_fused_attention_is_found_in_its_layer():
    (_, eager), (model, fused) = (transformer("llama", x) for x in ("eager", "sdpa"))
    model.model.layers[1].self_attn.scaling *= 4
    found = am.compare(traced(lambda: eager().backward()), traced(lambda: fused().backward()))
    assert found.first_forward.b.module.endswith("layers.1.self_attn"), found


def under_autocast(loss):
    with torch.autocast("cpu", torch.bfloat16):
        value = loss()
    value.backward()


@FAMILIES
def test_autocast_is_only_a_change_of_types(family):
    _, loss = transformer(family, "eager")
    a, b = traced(lambda: loss().backward()), traced(lambda: under_autocast(loss))
    found = am.compare(a, b)
    assert found.same and {x.kind for x in found.differences} == {"dtype"}, found
    strict = am.compare(a, b, tolerance=1e-5).first_forward
    assert "mm" in strict.a.name.lower() and 1e-4 < strict.relative_error < 1e-2


def test_autocast_shows_where_the_error_jumps_beyond_rounding(net):
    def loss():
        shifted = net(X) + 50
        centred = shifted - shifted.mean()
        return net(centred).square().mean()

    found = am.compare(traced(lambda: loss().backward()), traced(lambda: under_autocast(loss)))
    assert text_of(found.first_forward.a).startswith("centred"), found


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_checkpoints_change_only_the_memory(is_reentrant):
    torch.manual_seed(0)
    model, step = gpt(2, 32, 50, (2, 8))
    a = traced(step)
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    for found in am.compare(a, b := traced(step)), am.compare(b, a):
        assert found.same and not found.differences, found
        assert "→ 0 B" in str(found) or " 0 B →" in str(found)


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_checkpoint_that_draws_again_is_a_difference(net, is_reentrant):
    def again():
        x = X.clone().requires_grad_()
        y = checkpoint(net, x, use_reentrant=is_reentrant, preserve_rng_state=False)
        y.square().sum().backward()

    a = traced(lambda: net(X.clone().requires_grad_()).square().sum().backward())
    assert not am.compare(a, traced(again)).same


class Silu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        ctx.save_for_backward(x)
        ctx.factor = factor
        return x * x.sigmoid()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return ctx.factor * grad * x.sigmoid() * (1 + x * (1 - x.sigmoid())), None


@pytest.mark.parametrize("has_residual", [False, True])
def test_a_backward_that_is_wrong_by_a_hundredth(net, has_residual):
    def step(silu):
        hidden = net(X)
        active = silu(hidden)
        net(active + hidden if has_residual else active).square().mean().backward()

    a = traced(lambda: step(F.silu))
    assert am.compare(a, traced(lambda: step(lambda x: Silu.apply(x, 1.0)))).same
    found = am.compare(a, traced(lambda: step(lambda x: Silu.apply(x, 1.01))))
    assert not found.same and found.first_forward is None
    wrong = found.first_gradient
    assert (wrong.a.name, wrong.b.name) == ("SiluBackward0", "SiluBackward")
    assert 0.01 / 1.5 < wrong.relative_error < 0.01 * 1.5 and wrong.cosine > 0.999


def test_a_detach_behind_an_equal_forward(net):
    def step(cut):
        hidden = net[0](X)
        gate = cut(hidden.sigmoid())
        net[3](hidden * gate).sum().backward()

    found = am.compare(traced(lambda: step(lambda x: x)), traced(lambda: step(torch.detach)))
    assert not found.same and found.first_forward is None
    assert "gate" in text_of(found.first_gradient.a), found


def test_other_weights_are_the_one_cause(net):
    other = copy.deepcopy(net)
    nn.init.normal_(other[3].weight)
    found = am.compare(*(traced(lambda x=x: x(X).sum().backward()) for x in (net, other)))
    (cause,) = found.differences
    assert cause.kind == "weights" and cause.a.parameter.endswith("3.weight") and not found.same


def test_another_batch_is_the_one_cause(net):
    found = am.compare(*(traced(lambda x=x: net(x).sum().backward()) for x in (X, X.flip(0))))
    assert [x.kind for x in found.differences] == ["batch"] and "batch differs" in str(found)


def test_other_labels_are_another_batch(net):
    labels = torch.arange(8), torch.arange(8).flip(0)
    traces = (traced(lambda y=y: F.cross_entropy(net(X), y).backward()) for y in labels)
    assert [x.kind for x in am.compare(*traces).differences] == ["batch"]


@pytest.mark.parametrize("noise", [torch.clone, torch.randn_like, lambda x: x + torch.rand(16)])
def test_another_seed_is_the_one_cause(net, noise):
    found = am.compare(*(traced(lambda: net(noise(X)).sum().backward(), x) for x in (1, 2)))
    assert len(found.differences) == 1 and "random state" in str(found)


def test_renamed_layers_are_no_difference(net):
    class Renamed(nn.Module):
        def __init__(self):
            super().__init__()
            self.down, self.up = copy.deepcopy(net[3]), copy.deepcopy(net[0])

        def forward(self, batch):
            return self.down(F.dropout(F.gelu(self.up(batch[None])), 0.1))[0]

    found = am.compare(*(traced(lambda x=x: x(X).sum().backward()) for x in (net, Renamed())))
    assert found.same and not found.differences, found


def test_shuffled_heads_are_found(net):
    def step(order):
        heads = net[0](X).view(8, 4, 8)
        merged = heads.transpose(*order).reshape(8, 32)
        net[3](merged).square().sum().backward()

    found = am.compare(traced(lambda: step((1, 1))), traced(lambda: step((1, 2))))
    assert text_of(found.first_forward.b).startswith("merged")
    assert abs(found.first_forward.cosine) < 0.7


def loop(net, changed_from, steps=6, **settings):
    model = copy.deepcopy(net)
    optimizer = torch.optim.SGD(model.parameters(), **{"lr": 0.1, **settings})
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        out = model(X) * (1.0 if step < changed_from else 1.1)
        out.square().mean().backward()
        optimizer.step()


def test_two_loops_part_at_a_step(net):
    a = traced(lambda: loop(net, 99))
    assert am.compare(a, traced(lambda: loop(net, 99))).same
    found = am.compare(a, traced(lambda: loop(net, 4)))
    assert found.step == 4 and text_of(found.first_forward.b).startswith("out ="), found
    decayed = am.compare(a, traced(lambda: loop(net, 99, weight_decay=0.1)))
    assert decayed.step <= 2 and "after the update at test_causes.py" in str(decayed), decayed


def test_long_loops_part_at_a_step_whose_pass_is_not_kept(net):
    a, b = (traced(lambda x=x: loop(net, x, 300), every=100) for x in (999, 150))
    assert am.compare(a, b).step == 150


def test_without_values_the_graphs_are_still_compared(net):
    a = traced(lambda: net(X).sum().backward(), values=False)
    assert am.compare(a, a).same and "--values" in str(am.compare(a, a))
    found = am.compare(a, traced(lambda: net(X).tanh().sum().backward()))
    assert not found.same and found.first_forward is None and "no values in a" in str(found)
    assert [(x.a, x.b.name) for x in found.differences] == [(None, "TanhBackward0")]


def test_a_change_of_shape(net):
    a, b = (traced(lambda x=x: net(x).sum().backward(), values=False) for x in (X, X[:4]))
    assert "[8, 32] became [4, 32]" in str(am.compare(a, b))


def test_unrelated_models_and_empty_traces(net):
    conv, a = nn.Conv1d(8, 3, 2), traced(lambda: net(X).sum().backward())
    found = am.compare(a, traced(lambda: conv(X).relu().amax().backward()))
    assert not found.same and "different models" in str(found) and not found.first_forward
    found = am.compare(a, traced(lambda: None))
    assert not found.same and "no pass to compare in b" in str(found)


def test_a_nan_is_found_where_it_is_made(net):
    def step(shift):
        root = (net(X) + shift).sqrt()
        root.sum().backward()

    found = am.compare(traced(lambda: step(torch.tensor(9.0))), traced(lambda: step(0)))
    assert not found.same
    assert am.compare(traced(lambda: step(0)), traced(lambda: step(0))).same


def behind_a_kink(kink, nudge, scale=1.0):
    """One value lies a rounding error from where the derivative jumps."""
    torch.manual_seed(0)
    layer, x = nn.Linear(64, 64), torch.randn(512, 64)
    with torch.no_grad():
        offset = torch.randn(512, 64) * nudge
        offset[0, :2] = torch.tensor([nudge, 0]) - layer(x)[0, :2]

    def step():
        hidden = layer(x) + offset
        hidden.register_hook(lambda grad: grad * scale)
        (kink(hidden) * x[:, :1]).sum().backward()

    return traced(step)


@pytest.mark.parametrize(
    "kink", [F.relu, F.leaky_relu, torch.abs, lambda x: F.max_pool1d(x, 2), lambda x: x.clamp(0, 9)]
)
def test_rounding_across_a_kink_is_no_difference(kink):
    a, b = behind_a_kink(kink, 1e-6), behind_a_kink(kink, -1e-6)
    found = am.compare(a, b)
    assert found.same and "across the kink" in str(found), found
    assert am.compare(a, b, tolerance=3e-5).first_gradient
    assert not am.compare(a, behind_a_kink(kink, -1e-6, scale=1.2)).same


def test_a_kink_excuses_nothing_behind_equal_values():
    assert not am.compare(*(behind_a_kink(F.relu, 1e-6, x) for x in (1.0, 1.001))).same


def t5():
    import transformers

    torch.manual_seed(0)
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = transformers.T5Config(vocab_size=100, decoder_start_token_id=0, **sizes)
    model, tokens = transformers.T5ForConditionalGeneration(config), torch.randint(3, 100, (2, 12))
    return model, lambda: model(input_ids=tokens, labels=tokens).loss.backward()


def test_dropout_is_blamed_among_other_products():
    model, step = t5()
    a = traced(step)
    model.eval()
    found = am.compare(traced(step), a).first_forward
    assert found.a is None and found.b.module.endswith("encoder.dropout")


@pytest.mark.parametrize("is_reentrant", [False, True])
def test_a_leaf_made_for_a_checkpoint_and_an_empty_cache_are_no_difference(is_reentrant):
    model, step = t5()
    a = traced(step)
    model.gradient_checkpointing_enable({"use_reentrant": is_reentrant})
    found = am.compare(a, traced(step))
    assert found.same and [x.kind for x in found.differences] == ["only in b"], found


@pytest.mark.parametrize("factor", [1.0, 1.01])
def test_a_scalers_factor_hides_nothing(net, factor):
    def step(silu, scale):
        scale(silu(net(X)).square().mean()).backward()

    a = traced(lambda: step(F.silu, lambda x: x))
    b = traced(lambda: step(lambda x: Silu.apply(x, factor), torch.amp.GradScaler("cpu").scale))
    found = am.compare(a, b)
    assert found.same == (factor == 1), found
    assert found.same or 0.005 < found.first_gradient.relative_error < 0.015


@pytest.mark.parametrize("is_cut", [False, True])
def test_weights_that_are_split_and_transposed(is_cut):
    joined = nn.Linear(16, 48, bias=False)
    parts = [nn.Parameter(x.detach().T.contiguous()) for x in joined.weight.chunk(3)]
    parts[1].requires_grad_(not is_cut)

    def attend(q, k, v):
        ((q @ k.T).softmax(-1) @ v).square().sum().backward()

    a = traced(lambda: attend(*joined(X).chunk(3, -1)))
    found = am.compare(a, traced(lambda: attend(*(X @ x for x in parts))))
    assert found.same != is_cut and not found.first_forward, found


def convolutional():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.GELU(), nn.Conv2d(16, 8, 3)
    return nn.Sequential(*layers, nn.BatchNorm2d(8), nn.AdaptiveAvgPool2d(1), nn.Flatten())


IMAGES = torch.randn(16, 3, 32, 32, generator=torch.Generator().manual_seed(1))


def classified(model, images=IMAGES, **options):
    return traced(
        lambda: F.cross_entropy(model(images), torch.arange(16) % 8, **options).backward()
    )


@pytest.mark.parametrize(
    "change", [{"memory_format": torch.channels_last}, {"dtype": torch.double}]
)
def test_a_bias_before_a_batch_norm_has_only_noise(change):
    other = classified(convolutional().to(**change), IMAGES.to(**change))
    found = am.compare(classified(convolutional()), other)
    assert found.same, found


def test_running_statistics_count_only_where_they_are_used():
    model = convolutional()
    a = classified(model)
    model[4].eps = 0.1
    assert am.compare(a, classified(model)).first_forward.b.module.endswith(".4")
    found = am.compare(classified(model.eval()), classified(convolutional().eval()))
    assert [x.kind for x in found.differences] == ["weights"]


def test_a_change_in_or_after_the_loss_is_one_of_the_forward_pass(net):
    model = convolutional()
    found = am.compare(classified(model), classified(model, label_smoothing=0.1))
    assert found.first_forward and not found.first_gradient, found

    def step(finish):
        loss = net(X).square().mean()
        final = finish(loss)
        final.backward()

    a, b = traced(lambda: step(lambda x: x)), traced(lambda: step(torch.sqrt))
    for first in am.compare(a, b).first_forward.b, am.compare(b, a).first_forward.a:
        assert text_of(first).startswith("final")


def test_an_input_that_needs_a_gradient_only_for_a_checkpoint(net):
    x = X.clone().requires_grad_()
    b = traced(lambda: checkpoint(net, x, use_reentrant=True).sum().backward())
    assert am.compare(traced(lambda: net(X).sum().backward()), b).same


@pytest.mark.parametrize("family", ["gpt2", "bert"])
def test_adam_on_the_noise_in_a_keys_bias_does_not_part_two_loops(family):
    def train(attention, step):
        model, loss = transformer(family, attention)
        optimizer = torch.optim.Adam(model.parameters(), 1e-4)
        for _ in range(4):
            optimizer.zero_grad()
            step(loss)
            optimizer.step()

    a = traced(lambda: train("eager", lambda loss: loss().backward()))
    for other in ("sdpa", lambda loss: loss().backward()), ("eager", under_autocast):
        found = am.compare(a, traced(lambda other=other: train(*other)))
        assert found.same, found


def test_clipping_parts_two_loops_at_once_even_under_adam(net):
    def train(limit):
        model = copy.deepcopy(net)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            model(X).square().sum().backward()
            nn.utils.clip_grad_norm_(model.parameters(), limit)
            optimizer.step()

    found = am.compare(traced(lambda: train(1e6)), traced(lambda: train(0.1)))
    assert found.step == 1 and "that the optimizer got" in str(found), found
