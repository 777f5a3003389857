"""LoRA beside PEFT, for every family."""

import json

import peft
import pytest
import reference
import torch
import transformers
from check import differences
from families.bert import RobertaExtractive
from families.gpt2 import Gpt2
from families.llama import Qwen2, Qwen3
from families.t5 import T5
from families.xlnet import Xlnet
from family import each_family
from harness import tiny_deck
from peft.utils import TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING as USUAL_TARGETS
from safetensors.torch import load_file, save_file
from trial import Trial

LORA = ["lora.rank=4", "lora.alpha=6"]
# Where PEFT has none.
OWN_TARGETS = {
    "xlnet": ["layer_1", "layer_2"],
    "distilbert": ["q_lin", "v_lin"],
    "modernbert": ["Wqkv"],
    "phi3": ["qkv_proj"],
    "qwen3_moe": ["q_proj", "v_proj"],
    "qwen3_5_text": ["q_proj", "v_proj", "in_proj_qkv"],
}
SHARDED = ["memory.zero=3", "memory.recompute=block", "batch.micro_tokens=1"]


class LoraTrial:
    """PEFT starts from the adapters that a run without a learning rate leaves."""

    def __init__(self, program, family, *settings):
        self.family, self.settings = family, [*LORA, *settings]
        self.trial = Trial.of_random_model(family, program.folder)
        self.start = program.folder / "start"
        still = self.train(program, "optimizer.lr=0", "train.steps=1", "data.valid=null")
        self.config = json.loads((still.output / "adapter" / "adapter_config.json").read_text())
        self.trial.trained = self.with_adapter(still)
        self.trial.steps = reference.train(family, self.trial.trained, self.trial.examples)

    def train(self, program, *overrides, **options):
        return self.trial.train(program, *self.settings, *overrides, **options)

    def with_adapter(self, run):
        model, _ = self.family.load(self.start)
        load_adapter(model, run.output / "adapter")
        return model.eval()

    def check(self, run):
        """The steps, the merged model, and the adapter in PEFT."""
        self.trial.check_steps(run)
        self.trial.check_export(run)
        loaded = reference.evaluate(self.family, self.with_adapter(run), self.trial.examples)
        assert not differences(run.evals, [loaded])
        with torch.no_grad():
            adapted, merged = (
                self.family.outputs(model, self.trial.examples[:1])
                for model in (self.with_adapter(run), self.family.load(run.output / "model")[0])
            )
        torch.testing.assert_close(adapted, merged, rtol=1e-5, atol=1e-5)


def load_adapter(model, folder):
    """It changes the model in place."""
    config = peft.LoraConfig.from_pretrained(folder)
    config.inference_mode = False
    report = peft.get_peft_model(model, config).load_adapter(folder, "default", is_trainable=True)
    assert not report.missing_keys and not report.unexpected_keys, report


@pytest.mark.parametrize("family", each_family())
def test_usual_targets(lockstep, family):
    lora = LoraTrial(lockstep, family)
    model_type = json.loads((lora.start / "config.json").read_text())["model_type"]
    usual = (OWN_TARGETS | USUAL_TARGETS)[model_type]
    assert sorted(lora.config["target_modules"]) == sorted(usual)
    lora.check(lora.train(lockstep, *SHARDED, ranks=2))


def test_all_linear_layers(lockstep, simulator):
    lora = LoraTrial(lockstep, Qwen3(), "lora.targets=all-linear", "lora.rank=8")
    assert len(lora.config["target_modules"]) == 7
    lora.check(lora.train(lockstep, "memory.zero=2", "memory.reuse=false", ranks=3))
    settings = ["device=cuda", "precision=fp16", "loss_scale.initial=256", "memory.zero=1"]
    lora.trial.check_steps(lora.train(simulator, *settings, ranks=2), "fp16")


def test_one_of_two_modules_with_the_same_last_word(lockstep):
    lora = LoraTrial(lockstep, Gpt2(), "lora.targets=[mlp.c_proj]")
    assert lora.config["target_modules"] == [f"transformer.h.{i}.mlp.c_proj" for i in (0, 1)]
    lora.check(lora.train(lockstep))


def test_a_fresh_head_trains_in_full(lockstep):
    trial = Trial.of_random_model(RobertaExtractive(), lockstep.folder)
    file = lockstep.folder / "start" / "model.safetensors"
    save_file({k: v for k, v in load_file(file).items() if "classifier" not in k}, file)
    run = trial.train(lockstep, *LORA, *SHARDED, ranks=2)
    model = trial.family.model_class.from_pretrained(lockstep.folder / "start")
    peft.PeftModel.from_pretrained(model, run.output / "adapter")
    assert model.classifier.bias.item() != 0
    assert not differences(run.evals, [reference.evaluate(trial.family, model, trial.examples)])


@pytest.mark.parametrize("rows", [257, 260], ids=["new_rows", "spare_rows"])
def test_added_tokens_train(lockstep, rows):
    family = Qwen2()
    family.random_model(3, **family.config(8, 32) | {"vocab_size": rows}).save_pretrained(
        lockstep.folder / "start"
    )
    examples = [{"tokens": [257, 5, 257, 9, 257, 5]}]
    family.write_shard(lockstep.folder / "data.h5", examples)
    settings = ["model.from=start", "data.train=data.h5", "data.valid=data.h5", *LORA]
    settings += ["model.tokenizer=bytes", "model.add_tokens=<new>", "train.eval_first=true"]
    run = lockstep.train(*settings, deck=tiny_deck()[:1])

    model, _ = family.load(lockstep.folder / "start")
    tokenizer = transformers.AutoTokenizer.from_pretrained(run.output / "adapter")
    model.resize_token_embeddings(max(rows, len(tokenizer)), mean_resizing=False)
    before = model.get_input_embeddings().weight[257].clone()
    peft.PeftModel.from_pretrained(model, run.output / "adapter")
    assert not torch.equal(before, model.get_input_embeddings().weight[257])
    assert not differences(run.evals[1:], [reference.evaluate(family, model, examples)])


@pytest.mark.parametrize("family", [T5(), RobertaExtractive(), Xlnet()], ids=lambda f: f.name)
def test_dropout_is_the_same_on_any_ranks(lockstep, family):
    """These have layers whose rows are not the tokens."""
    trial = Trial.of_random_model(family, lockstep.folder)
    settings = [*LORA, "lora.targets=all-linear", "train.steps=4", "data.valid=null"]
    plain = trial.train(lockstep, *settings)
    alone = trial.train(lockstep, *settings, "lora.dropout=0.5")
    two = trial.train(lockstep, *settings, "lora.dropout=0.5", *SHARDED, ranks=2)
    assert alone.column("grad_norm") != pytest.approx(plain.column("grad_norm"), rel=1e-2)
    assert two.column("grad_norm") == pytest.approx(alone.column("grad_norm"), rel=2.5e-4)


@pytest.mark.skipif("not config.getoption('--gpu')", reason="it needs --gpu")
def test_on_a_gpu(lockstep):
    lora = LoraTrial(lockstep, Qwen2(), "lora.targets=all-linear", "lora.rank=8", "device=cuda")
    lora.check(lora.train(lockstep, "memory.recompute=block"))
    for precision in ("bf16", "fp16"):
        run = lora.train(lockstep, f"precision={precision}", "loss_scale.initial=256")
        lora.trial.check_steps(run, precision)
