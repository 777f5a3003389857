"""QLoRA beside bitsandbytes and PEFT."""

import json
import random

import bitsandbytes.functional as bnb
import pytest
import reference
import torch
import transformers
from check import differences
from families.llama import Llama
from safetensors.torch import load_file, save_file
from test_lora import LORA, SHARDED, load_adapter
from trial import Trial

QLORA = [*LORA, "lora.targets=all-linear", "lora.quantize=nf4"]
STILL = ["optimizer.lr=0", "train.steps=1", "data.valid=null"]

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    return tmp_path_factory.mktemp("qlora") / "start"


@pytest.fixture(scope="module")
def trial(start):
    return Trial.of_random_model(Llama(), start.parent, head_size=32, intermediate_size=64)


def in_four_bits(folder, **options):
    config = transformers.BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", **options
    )
    return transformers.LlamaForCausalLM.from_pretrained(
        folder, quantization_config=config, dtype=torch.float32, device_map="cpu"
    )


def exported(trial, program, *settings):
    """Adapters start at zero, so without a step an export is the base as the run holds it."""
    run = trial.train(program, *STILL, *settings)
    return load_file(run.output / "model" / "model.safetensors")


def test_codes_and_scales_are_those_of_bitsandbytes(lockstep, trial, start):
    ours = exported(trial, lockstep, *QLORA)
    for name, weight in load_file(start / "model.safetensors").items():
        if "_proj" in name:
            codes, state = bnb.quantize_4bit(weight, blocksize=64, quant_type="nf4")
            weight = bnb.dequantize_4bit(codes, state)
        assert torch.equal(ours[name], weight), name


def test_a_run_follows_peft(lockstep, simulator, trial, start):
    model = in_four_bits(start)
    load_adapter(model, trial.train(lockstep, *QLORA, *STILL).output / "adapter")
    steps = reference.train(trial.family, model, trial.examples, lr=3e-3 / 4)
    run = trial.train(lockstep, *QLORA, *SHARDED, ranks=2)
    assert not differences(run.steps, steps)

    model = in_four_bits(start)
    load_adapter(model, run.output / "adapter")
    merged = trial.family.load(run.output / "model")[0]
    for loaded in (model.eval(), merged):
        assert not differences(
            run.evals, [reference.evaluate(trial.family, loaded, trial.examples)]
        )

    # The adapter knows its base's rounding, whatever the deck says, and passes that on.
    adapter = f"model.from={run.output / 'adapter'}"
    again = trial.train(lockstep, adapter, *LORA, *STILL[:2]).output
    wanted = reference.evaluate(trial.family, model, trial.examples)
    for words in ([*trial.deck, adapter], [again], [again / "adapter"], [run.output]):
        loss = json.loads(lockstep("eval", *words).stdout)["loss"]
        assert loss == pytest.approx(wanted["loss"], rel=1e-5), words
    # PEFT's does not, so the key must.
    weights = run.output / "adapter" / "adapter_model.safetensors"
    save_file({name: tensor.clone() for name, tensor in load_file(weights).items()}, weights)
    loss = json.loads(lockstep("eval", *trial.deck, adapter, "lora.quantize=nf4").stdout)["loss"]
    assert loss == pytest.approx(wanted["loss"], rel=1e-5)

    settings = [*QLORA, "precision=fp16", "loss_scale.initial=256"]
    run, *_ = simulator.train_as_planned(*settings, deck=trial.deck)
    assert not differences(run.steps, steps, "fp16")


def test_a_run_resumes_in_stages(lockstep, trial):
    settings = [*QLORA, "train.save_every=4", "train.keep=9"]
    run = trial.train(lockstep, *settings, output="run")
    wanted = [{key: s[key] for key in ("loss", "grad_norm", "lr", "targets")} for s in run.steps]
    max((run.output / "checkpoints").glob("step-*")).rename(lockstep.folder / "last")
    run = trial.train(lockstep, *settings, "parallel.pipeline=2", output="run", ranks=2)
    assert not differences(run.steps, wanted)


@pytest.mark.parametrize("twice", [False, True], ids=["plain", "double quantisation"])
def test_folders_that_bitsandbytes_saved(lockstep, trial, start, twice):
    spared = ["lm_head", "model.layers.0.mlp", "model.layers.1.self_attn.k_proj"]
    model = in_four_bits(start, bnb_4bit_use_double_quant=twice, llm_int8_skip_modules=spared)
    model.save_pretrained(lockstep.folder / "small")
    wanted = {
        f"{name}.weight": bnb.dequantize_4bit(module.weight.data, module.weight.quant_state)
        if hasattr(module.weight, "quant_state")
        else module.weight.data
        for name, module in model.named_modules()
        if name.endswith("_proj")
    }
    loss = reference.evaluate(trial.family, model.eval(), trial.examples)["loss"]
    for settings in ([], QLORA):
        run = trial.train(lockstep, *STILL[:2], "model.from=small", *settings)
        assert run.evals[0]["loss"] == pytest.approx(loss, rel=1e-5)
        ours = load_file(run.output / "model" / "model.safetensors")
        for name, weight in wanted.items():
            torch.testing.assert_close(ours[name], weight, rtol=1e-6, atol=0)


def test_damaged_folders_load_or_are_refused(lockstep, trial, start):
    in_four_bits(start, bnb_4bit_use_double_quant=True).save_pretrained(lockstep.folder / "small")
    file = lockstep.folder / "small" / "model.safetensors"
    tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
    names = [name for name in tensors if "0.mlp.up_proj" in name]
    (state,) = (name for name in names if "quant_state" in name)
    fields = json.loads(bytes(tensors[state].tolist()))
    generator = random.Random(0)
    odd = [0, -1, 3, 2**40, 2**63, 1e300, None, "x", [], [0, 0], [2**32, 2**32], [-64, -64], {}]
    refused = 0
    for _ in range(24):
        name = generator.choice(names)
        damaged = dict(tensors)
        if generator.random() < 0.6:
            text = json.dumps(fields | {generator.choice(list(fields)): generator.choice(odd)})
            damaged[state] = torch.tensor(list(text.encode()), dtype=torch.uint8)
        elif generator.random() < 0.5:
            del damaged[name]
        else:
            damaged[name] = tensors[name].flatten()[:-1].clone()
        save_file(damaged, file)
        deck = [word for word in trial.deck if "model.from" not in str(word)]
        done = lockstep("eval", *deck, "model.from=small", expect=None)
        assert done.returncode == 0 or (done.returncode == 2 and "up_proj" in done.stderr), done
        refused += done.returncode == 2
    assert refused > 12
