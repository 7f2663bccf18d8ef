"""Libraries that run the training loop themselves."""

import pytest

from tests.real.running import Case, lines_of, modules_of, nodes_of, phases_of
from tests.support.needs import need
from tools.prerequisites import MODEL, MODEL_NAME


def hugging_face(reentrant):
    pytest.importorskip("transformers")
    pytest.importorskip("accelerate")
    need(MODEL)
    setup = f"""
        import transformers
        from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments
        transformers.logging.disable_progress_bar()
        tokenizer = AutoTokenizer.from_pretrained({MODEL_NAME!r})
        model = AutoModelForCausalLM.from_pretrained({MODEL_NAME!r}, use_cache=False)
        texts = ["The cat sat on the mat", "A dog ran in the park"]
        rows = [dict(input_ids=ids, labels=ids) for ids in tokenizer(texts).input_ids]
        arguments = TrainingArguments(
            "out", use_cpu=True, max_steps=1, per_device_train_batch_size=1, optim="sgd",
            gradient_accumulation_steps=2, gradient_checkpointing=True,
            gradient_checkpointing_kwargs=dict(use_reentrant={reentrant}),
            save_strategy="no", logging_strategy="no", report_to=[], disable_tqdm=True,
        )
        trainer = Trainer(model, arguments, train_dataset=rows)
        trainer.remove_callback(transformers.PrinterCallback)
    """
    return Case(setup, "loss = trainer.train().training_loss", "model, loss")


def test_hugging_faces_trainer(notebook):
    trace = notebook.trace(hugging_face(reentrant=False))
    assert lines_of(trace) == {"loss = trainer.train().training_loss"}
    assert "model.transformer.h.5.mlp.c_fc" in modules_of(trace)
    assert phases_of(trace) == ["forward", "backward"] * 2 + ["SGD"]


def test_a_stop_in_hugging_faces_trainer_keeps_the_batch_accumulated_before(notebook):
    parameter = "model.transformer.h[4].mlp.c_fc.weight"
    result = notebook.stop(hugging_face(reentrant=True), parameter, call=2)
    assert "of a nested pass" in result.reply["evalue"]
    assert "model.transformer.h.4" in result.reply["evalue"]


LORA = Case(
    """
    from peft import LoraConfig, get_peft_model
    from transformers import LlamaConfig, LlamaForCausalLM
    config = LlamaConfig(
        vocab_size=99, hidden_size=32, intermediate_size=64, num_hidden_layers=2,
        num_attention_heads=2, use_cache=False,
    )
    adapters = LoraConfig(r=4, lora_dropout=0.1, task_type="CAUSAL_LM")
    model = get_peft_model(LlamaForCausalLM(config), adapters)
    model.gradient_checkpointing_enable()
    model.enable_input_require_grads()
    optimizer = torch.optim.AdamW(model.parameters())
    """,
    """
    for tokens in torch.randint(99, (3, 2, 8)):
        loss = model(input_ids=tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    """,
    "model, optimizer, loss",
)


def test_peft_lora(notebook):
    pytest.importorskip("peft")
    trace = notebook.trace(LORA)
    attention = "model.base_model.model.model.layers.1.self_attn"
    assert f"{attention}.q_proj.lora_A.default" in modules_of(trace)
    assert len({node.parameter for node in nodes_of(trace)} - {None}) == 8
    notebook.stop(LORA, f"{attention.replace('.1', '[1]')}.q_proj.lora_B.default.weight", call=2)


LIGHTNING = Case(
    """
    import logging, lightning
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

    class Regressor(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))

        def training_step(self, batch):
            loss = F.mse_loss(self.net(batch[0]), batch[1])
            self.log("loss", loss, on_epoch=True)
            return loss

        def validation_step(self, batch):
            self.log("error", F.l1_loss(self.net(batch[0]), batch[1]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    model = Regressor()
    rows = torch.utils.data.TensorDataset(torch.randn(16, 4), torch.randn(16, 1))
    loader = torch.utils.data.DataLoader(rows, batch_size=4, shuffle=True)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=1,
        logger=False, enable_checkpointing=False, enable_progress_bar=False,
        enable_model_summary=False,
    )
    """,
    "trainer.fit(model, loader, loader)",
    "model, trainer.optimizers, trainer.callback_metrics",
)


def test_lightning(notebook):
    pytest.importorskip("lightning")
    trace = notebook.trace(LIGHTNING)
    assert "loss = F.mse_loss(self.net(batch[0]), batch[1])" in lines_of(trace)
    assert {"model.net.0", "model.net.2"} <= modules_of(trace)
    assert (len(trace.passes), phases_of(trace).count("Adam")) == (8, 4)


@pytest.mark.parametrize("call", [3, 4], ids=["accumulating", "in the step"])
def test_a_stop_in_lightning(notebook, call):
    pytest.importorskip("lightning")
    # Lightning turns a KeyboardInterrupt into an exit, which IPython 7 itself fails to show.
    plain = notebook.kernel.run("try:\n    raise KeyboardInterrupt\nfinally:\n    sys.exit(1)")
    notebook.stop(LIGHTNING, "model.net[2].weight", call, error=plain.error)
