"""Offloading and 16-bit moments, and the large models that they fit on one card."""

import json

import pytest
from harness import ROOT, mesh, slow
from mesh.test_planning import LLAMA_8B, LLAMA_70B
from plan.test_plan import GIB, plan

FP16 = ["precision=fp16", "loss_scale.initial=256", "train.steps=4", "batch.micro_tokens=40"]
FIXED = ["memory.recompute=block", "memory.zero=1"]
SMALL_LLAMA = {"model_type": "llama", "vocab_size": 257, "hidden_size": 32, "intermediate_size": 64}
SMALL_LLAMA |= {"num_attention_heads": 2, "num_hidden_layers": 4}
NEW = ["model.from=null", f"model.config={json.dumps(SMALL_LLAMA)}"]


@pytest.mark.parametrize(
    ("ranks", "settings", "levels"),
    [
        (1, [], ["optimizer", "gradients", "weights"]),
        slow(1, ["precision=fp32", "memory.recompute=none"], ["optimizer", "weights"]),
        slow(1, ["optimizer.name=muon"], ["weights"]),
        (1, ["lora.rank=4", "lora.quantize=nf4"], ["weights"]),
        (2, ["memory.zero=3", "optimizer.state=bf16", *mesh()], ["weights"]),
        (2, ["memory.zero=0", *mesh(pipeline=2)], ["weights"]),
    ],
    ids=["fp16", "fp32", "muon", "qlora", "zero", "pipeline"],
)
def test_offloading_changes_no_bit_and_takes_what_was_planned(simulator, ranks, settings, levels):
    settings = dict(word.split("=", 1) for word in [*NEW, *FP16, *FIXED, *settings])
    settings = [f"{key}={value}" for key, value in settings.items()]
    plain, _ = simulator.counted(*settings, "memory.offload=false", ranks=ranks)
    for level in levels:
        keys = [*settings, f"memory.offload={level}"]
        run, memory, _ = simulator.train_as_planned(*keys, ranks=ranks)
        assert (run.digest, run.column("loss")) == (plain.digest, plain.column("loss"))
        assert run.evals[0]["loss"] == plain.evals[0]["loss"]
        assert memory["host_bytes"] > 0


def test_an_offloaded_run_resumes_on_the_card(simulator):
    settings = [*NEW, *FP16, *FIXED, "device=cuda", "optimizer.state=bf16", "train.save_every=2"]
    run = simulator.train(*settings, "train.keep=9", "memory.offload=weights", output="run")
    digest = run.digest
    max((run.output / "checkpoints").glob("step-*")).rename(simulator.folder / "last")
    run = simulator.train(*settings, "memory.offload=false", output="run")
    assert "step 2" in run.stderr and run.digest == digest


def test_bf16_moments_end_at_the_loss_of_fp32(lockstep):
    text = ROOT / "docs" / "training.md"
    settings = [*NEW, "model.tokenizer=bytes", f"data.train={text}", f"data.valid={text}"]
    settings += ["data.max_length=32", "train.steps=500", "batch.size=8", "optimizer.lr=1e-3"]
    exact, rounded = (lockstep.train(*settings, f"optimizer.state={s}") for s in ("fp32", "bf16"))
    assert rounded.digest != exact.digest
    assert exact.evals[0]["loss"] < 0.5 * exact.steps[0]["loss"]
    assert rounded.evals[0]["loss"] == pytest.approx(exact.evals[0]["loss"], rel=0.01)


def on_one_card(lockstep, config, *settings):
    (lockstep.folder / "config.json").write_text(json.dumps(config))
    deck = [ROOT / "inputs" / "llama-70b.yaml", "model.from=.", "device=cuda", "batch.size=16"]
    return [*deck, "data.max_length=1024", *settings]


def test_llama_70b_with_qlora_fits_48_gib(lockstep):
    deck = on_one_card(lockstep, LLAMA_70B, "memory.limit=48GiB", "lora.rank=16")
    memory = plan(lockstep, *deck, "lora.targets=all-linear", "lora.quantize=nf4")
    assert memory["fits"] and memory["peak_bytes"] < 48 * GIB and memory["host_bytes"] < 4 * GIB
    assert "lora.quantize=nf4" in lockstep("plan", *deck).stdout


def test_llama_8b_in_full_fits_24_gib(lockstep):
    deck = on_one_card(lockstep, LLAMA_8B, "memory.limit=24GiB")
    memory = plan(lockstep, *deck)
    assert memory["fits"] and memory["peak_bytes"] < 24 * GIB
    assert 8e9 * 12 < memory["host_bytes"] < 8.1e9 * 18
    assert "optimizer.state=bf16" in lockstep("plan", *deck).stdout


def test_train_checks_the_hosts_memory(simulator):
    """Its state takes over a terabyte, and the simulated card has room for a block of it."""
    sizes = {"intermediate_size": 2**21, "hidden_size": 1024, "num_attention_heads": 8}
    config = json.dumps(SMALL_LLAMA | sizes | {"num_hidden_layers": 16})
    settings = ["model.from=null", f"model.config={config}", "device=cuda", *FIXED]
    settings += ["memory.offload=weights", "data.max_length=8", "precision=bf16"]
    run = simulator.train(*settings, expect=2, env={"LOCKSTEP_SIM_MEMORY_MIB": str(2**20)})
    assert "of the host's memory" in run.stderr
