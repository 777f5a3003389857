"""train.profile, and the work that MFU counts."""

import json

import h5py
import numpy as np
import pytest
from harness import TINY


def read(run, name):
    return json.loads((run.output / name).read_text())


def flops_of_first_examples(count):
    """llm.c's formula, for ragged rows of which only some tokens have a label."""
    config = json.loads((TINY / "model" / "config.json").read_text())
    width, layers = config["n_embd"], config["n_layer"]
    with h5py.File(TINY / "train.h5") as shard:
        lengths = np.diff(shard["offsets"][: count + 1]).astype(int)
    in_blocks = layers * (4 * width**2 + 2 * width * config["n_inner"])
    head = -(-config["vocab_size"] // 128) * 128 * width
    attention = 6 * layers * width * (lengths * (lengths + 1)).sum()
    return lambda targets: 6 * in_blocks * lengths.sum() + 6 * head * targets + attention


def test_a_profile_over_two_ranks(lockstep):
    settings = ["batch.size=6", "data.shuffle=false", "train.steps=5", "memory.recompute=block"]
    run = lockstep.train(*settings, "train.profile=true", "train.profile_steps=2", ranks=2)
    assert run.digest == lockstep.train(*settings, ranks=2).digest
    first = run.steps[0]
    assert first["flops"] == flops_of_first_examples(6)(first["targets"])

    profile = read(run, "profile.json")
    assert (profile["first_step"], profile["last_step"]) == (3, 4)
    phases = profile["phases"]
    assert all(phase["seconds"] > 0 for phase in phases.values())
    recomputed = phases["recomputation"]["flops"]
    assert recomputed > 0
    assert profile["model_flops"] == pytest.approx(profile["flops"] - recomputed)
    up = profile["node_kernels"]["transformer.h.*.mlp.c_fc, backward: matmul TN"]
    assert up["calls"] >= 2 and up["shape"].count(" x ") == 2
    assert "MFU" in (run.output / "profile.txt").read_text()

    events = [event for event in read(run, "trace.json")["traceEvents"] if event["ph"] == "X"]
    for rank, seconds in enumerate(profile["ranks"]):
        spans = [event for event in events if event["pid"] == rank and event["cat"] != "step"]
        assert all(
            a["ts"] + a["dur"] <= b["ts"] + 0.002 for a, b in zip(spans, spans[1:], strict=False)
        )
        forward = sum(event["dur"] for event in spans if event["cat"] == "forward")
        assert forward / 2e6 == pytest.approx(seconds["forward"], rel=1e-3)
    assert len(profile["ranks"]) == 2


def test_a_gpu_profile_counts_what_the_simulator_does(simulator, tmp_path):
    def counts(steps, *settings):
        folder = tmp_path / f"report-{steps}"
        environment = {"LOCKSTEP_SIM_REPORT": str(folder)}
        common = ["device=cuda", "precision=bf16", "batch.size=2", "data.valid=null"]
        run = simulator.train(*common, f"train.steps={steps}", *settings, env=environment)
        return run, json.loads((folder / "rank-0.json").read_text())

    _, before = counts(2)
    run, after = counts(3, "train.profile=true")
    profile = read(run, "profile.json")
    third = {key: after[key] - before[key] for key in after}
    fills = profile["kernels"].get("zero", {"launches": 0})["launches"]
    assert profile["launches"] >= third["launches"] + third["gemms"] + fills
    assert profile["kernels"]["matmul"]["launches"] == third["gemms"]
    assert profile["uploaded_bytes"] == third["bytes_to_device"]
    assert profile["downloaded_bytes"] == third["bytes_to_host"]
    assert profile["host_waits"] == 1
    assert third["host_waits"] <= 1 + 2 * 3  # and the profile's own, between the steps
    assert profile["kernels"]["matmul"]["seconds"] > 0
