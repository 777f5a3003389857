"""LoRA and Muon in plans and checkpoints. tests/parity holds their arithmetic to PyTorch's."""

import json
import shutil

import numpy as np
import pytest
from harness import ROOT, TINY, tiny_deck
from safetensors.numpy import load_file, save_file

GIB = 2**30
LORA = ["lora.rank=4", "lora.dropout=0.1"]
MUON = ["optimizer.name=muon"]
ONE_STEP = "train.time_limit=1e-6"
LLAMA_3_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8192,
}


def saved(run, step):
    return load_file(run.output / "checkpoints" / f"step-{step:08}" / "rank-00000.safetensors")


def test_lora_fits_8b_on_one_24_gib_gpu(lockstep):
    deck = [ROOT / "inputs" / "smollm2-chat.yaml", "model.from=null", "data.max_length=2048"]
    deck += [f"model.config={json.dumps(LLAMA_3_8B)}", "device=cuda", "memory.limit=24GiB"]
    assert "with lora.rank=8" in lockstep("plan", *deck, "memory.offload=false").stderr

    memory = json.loads(lockstep("plan", *deck, "lora.rank=8", "--json").stdout)
    assert memory["fits"] and memory["peak_bytes"] < 24 * GIB and memory["micro_tokens"] >= 2048
    adapters = 32 * 8 * (4096 + 4096 + 4096 + 1024)
    assert memory["parameters"] == 8_030_261_248 + adapters
    assert memory["weights_bytes"] == 2 * memory["parameters"]
    assert (memory["gradients_bytes"], memory["optimizer_bytes"]) == (4 * adapters, 12 * adapters)


@pytest.mark.parametrize("zero", [0, 1, 2])
def test_frozen_weights_do_not_travel(lockstep, zero):
    steps = lockstep("plan", *tiny_deck(), *LORA, f"memory.zero={zero}", "--ranks", 2, "--steps")
    moved = [line for line in steps.stdout.splitlines() if " start " in line]
    assert moved and all(line.endswith(" shared") for line in moved)


@pytest.mark.parametrize("settings", [LORA, MUON, LORA + MUON], ids=["lora", "muon", "both"])
def test_the_same_bits_across_resumes_and_ranks(lockstep, settings):
    settings = [*settings, "parallel.reproducible=true", "parallel.threads=1", "train.steps=5"]
    settings += ["batch.micro_tokens=1", "precision=fp16", "schedule.warmup_steps=0"]
    settings += ["loss_scale.initial=256"]
    whole = lockstep.train(*settings)
    assert not any(whole.column("skipped"))
    lockstep.train(*settings, ONE_STEP, "memory.zero=3", ranks=3, output="parts", expect=75)
    parts = lockstep.train(*settings, "memory.zero=2", ranks=2, output="parts")
    assert parts.digest == whole.digest


def test_muon_skips_an_overflow(lockstep):
    settings = ["precision=fp16", f"loss_scale.initial={2**40}", "schedule.warmup_steps=0"]
    run = lockstep.train(*MUON, *settings, "train.save_every=2", "train.steps=3", expect=3)
    assert run.column("skipped") == [True] * 3
    state = saved(run, 2)
    for name, weights in load_file(TINY / "model" / "model.safetensors").items():
        assert np.array_equal(state[f"weights/{name}"], weights.ravel())
        assert not state[f"first_moment/{name}"].any()
        assert (f"second_moment/{name}" in state) == (weights.ndim == 1 or ".h." not in name)


def test_a_lora_checkpoint_holds_adapters_and_knows_its_base(lockstep):
    base = shutil.copytree(TINY / "model", lockstep.folder / "base")
    settings = [*LORA, "model.from=base", "precision=bf16"]
    run = lockstep.train(*settings, output="run")
    assert all(".lora_" in name for name in saved(run, 8))
    lockstep("export", "run", "again")
    for ours, theirs in [("model", ""), ("adapter", "adapter")]:
        name = "adapter_model.safetensors" if theirs else "model.safetensors"
        again = (lockstep.folder / "again" / theirs / name).read_bytes()
        assert (run.output / ours / name).read_bytes() == again

    # The merged model has the base's own numbers, and not their 16-bit copies.
    weights = load_file(base / "model.safetensors")
    merged = load_file(run.output / "model" / "model.safetensors")
    changed = [name for name in weights if not np.array_equal(weights[name], merged[name])]
    assert sorted(changed) == [f"transformer.h.{i}.attn.c_attn.weight" for i in (0, 1)]

    words = weights["transformer.wte.weight"] = weights["transformer.wte.weight"].copy()
    words[len(words) // 2, 0] += 1
    save_file(weights, base / "model.safetensors")
    refusal = "transformer.wte.weight is not the one that the adapters"
    assert refusal in lockstep.train(*settings, "train.steps=9", output="run", expect=2).stderr
    assert refusal in lockstep("export", "run", "other", expect=2).stderr
    shutil.rmtree(base)
    assert "which has gone" in lockstep("export", "run", "other", expect=2).stderr


def test_a_target_that_matches_nothing(lockstep):
    refused = lockstep.train("lora.rank=4", "lora.targets=[c_attn, q_proj]", expect=2)
    assert "lora.targets: the model has no linear layer q_proj; it has c_attn" in refused.stderr
