"""Stock models are quiet as they come, and a fault planted inside one is named."""

import pytest

from autograd_magic._torch.saved import CAN_READ_SAVED
from tests.rules.running import check, faulty, healthy

pytest.importorskip("transformers")

GPT = """
    from transformers import GPT2Config, GPT2LMHeadModel
    from transformers.activations import ACT2FN
    config = GPT2Config(n_layer=4, n_embd=256, n_head=4, vocab_size=2000, use_cache=False)
    model, tokens = GPT2LMHeadModel(config), torch.randint(2000, (2, 16))
    opt = torch.optim.AdamW(model.parameters())
"""
RESNET = """
    from transformers import ResNetConfig, ResNetForImageClassification
    config = ResNetConfig(layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512])
    model, images = ResNetForImageClassification(config), torch.randn(2, 3, 64, 64)
    opt, labels = torch.optim.SGD(model.parameters(), lr=0.01), torch.arange(2)
"""

PLANTED = [
    (faulty("inplace-modified", "resnet", """
        def double(module, inputs, output):
            output *= 2  # culprit
        model.resnet.encoder.stages[1].layers[0].activation.register_forward_hook(double)
        model(images, labels=labels).loss.backward()
    """, fix=("output *= 2", "return output * 2"), raises="RuntimeError", before=RESNET),
     "model.resnet.encoder.stages.1.layers.0.activation"),
    (faulty("vanishing-grad", "resnet", """
        nn.init.constant_(model.resnet.encoder.stages[1].layers[0].layer[0].normalization.bias, -50)
        model(images, labels=labels).loss.backward()  # culprit
    """, fix=("-50", "0"), before=RESNET),
     "model.resnet.encoder.stages.1.layers.0.layer.0.activation"),
    (faulty("graph-cut", "gpt", """
        def steer(module, inputs, output):
            return torch.tensor(output.tolist())  # culprit
        model.transformer.h[2].mlp.register_forward_hook(steer)
        model(input_ids=tokens, labels=tokens).loss.backward()
        opt.step()
    """, fix=("torch.tensor(output.tolist())", "output"), before=GPT),
     "model.transformer.h.2.mlp.c_fc"),
    (faulty("nonfinite-forward", "gpt", """
        model.transformer.h[1].mlp.act = ACT2FN["relu2"]
        model.transformer.h[1].mlp.c_fc.weight.data *= 1e20
        model(input_ids=tokens, labels=tokens).loss.backward()  # culprit
    """, fix=("1e20", "1"), before=GPT),
     "model.transformer.h.1.mlp.act"),
    (faulty("nonfinite-grad", "gpt", """
        def compress(module, inputs, output):
            return (output * (output > 0)).sqrt()  # culprit
        model.transformer.h[3].mlp.act.register_forward_hook(compress)
        model(input_ids=tokens, labels=tokens).loss.backward()
    """, fix=(").sqrt", " + 1e-3).sqrt"), before=GPT),
     "model.transformer.h.3.mlp.act"),
    (faulty("stale-grad", "gpt", """
        for _ in range(2):
            model(input_ids=tokens, labels=tokens).loss.backward()  # culprit
            opt.step()
    """, fix=("opt.step()", "opt.step(); opt.zero_grad()"), before=GPT),
     "model.transformer.wte.weight"),
]  # fmt: skip

STOCK = {
    "gpt2": "GPT2LMHeadModel(GPT2Config(n_embd=96, vocab_size=500))",
    "bert": "BertModel(BertConfig(hidden_size=96, intermediate_size=192, vocab_size=500))",
    "llama": "LlamaModel(LlamaConfig(vocab_size=500, hidden_size=128, intermediate_size=64))",
    "t5": "T5EncoderModel(T5Config(vocab_size=500, d_model=64, d_ff=128))",
    "resnet-50": "ResNetModel(ResNetConfig())",
    "resnet-152": "ResNetModel(ResNetConfig(depths=[3, 8, 36, 3], hidden_sizes=[64] * 4))",
    "convnext": "ConvNextModel(ConvNextConfig(hidden_sizes=[24, 48, 96, 192]))",
    "mobilenet": "MobileNetV2Model(MobileNetV2Config())",
    "vit": "ViTModel(ViTConfig(hidden_size=96, intermediate_size=192, image_size=64))",
}


@pytest.mark.parametrize(("cell", "path"), PLANTED, ids=lambda x: getattr(x, "name", ""))
def test_a_planted_fault_is_named_with_its_module(cell, path):
    if cell.name == "inplace-modified_resnet" and not CAN_READ_SAVED:
        pytest.skip("torch hides saved tensors, and several writes fit")
    (finding,) = check(cell).alarms
    assert path in finding.message


@pytest.mark.parametrize("name", STOCK)
def test_a_freshly_initialised_stock_model_is_quiet(name):
    model_class = STOCK[name].partition("(")[0]
    config_class = STOCK[name].split("(")[1]
    setup = f"""
        from transformers import {model_class}, {config_class}
        model = {STOCK[name]}
        is_text = model.main_input_name == "input_ids"
        batch = torch.randint(1, 500, (2, 12)) if is_text else torch.randn(4, 3, 64, 64)
        opt = torch.optim.AdamW(model.parameters(), lr=1e-4)
    """
    training = """
        for _ in range(2):
            opt.zero_grad()
            out = model(batch)[0]
            F.mse_loss(out, torch.randn_like(out)).backward()
            opt.step()
    """
    assert check(healthy(name, training, before=setup)).alarms == []
