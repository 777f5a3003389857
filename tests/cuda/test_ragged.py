"""Ragged batches on a GPU: their padding changes no result, and their graphs replay."""

import random

import numpy as np
import pytest
import shard_files
from check import differences
from families.gpt2 import Gpt2
from family import each_family
from harness import TINY, slow
from trial import Trial

# DailyDialog's examples, in tokens, at these shares of them: all, and the reply.
SHARES = (0, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99, 1)
LENGTHS = (8, 20, 28, 40, 60, 85, 123, 236)
REPLIES = (3, 6, 9, 14, 22, 34, 65, 81)


def comparable(run):
    return [
        {key: step[key] for key in ("loss", "grad_norm", "lr", "targets")} for step in run.steps
    ]


@pytest.mark.parametrize("family", each_family("xlmroberta", "gpt2", "qwen3", "t5", "xlnet"))
def test_padding_changes_nothing_in_fp32(lockstep, simulator, family):
    trial = Trial.of_random_model(family, lockstep.folder)
    settings = [*family.dropout, "train.steps=4"]
    on_cpu = trial.train(lockstep, "device=cpu", *settings)
    on_gpu = trial.train(simulator, "device=cuda", *settings)
    assert not differences(on_gpu.steps, comparable(on_cpu))
    for key in ("tokens", "flops"):
        assert on_gpu.column(key) == on_cpu.column(key)


def write_dialogues(path, count):
    draw = random.Random(0)
    examples = []
    for _ in range(count):
        length = round(np.interp(draw.random(), SHARES, LENGTHS))
        reply = min(round(np.interp(draw.random(), SHARES, REPLIES)), length - 2)
        tokens = [draw.randrange(5, 80) for _ in range(length)]
        examples.append({"tokens": tokens, "labels": [-100] * (length - reply) + tokens[-reply:]})
    shard_files.write_shard(path, examples)


CONFIGS = {
    "gpt2": "{model_type: gpt2, vocab_size: 83, n_embd: 8, n_head: 1, n_layer: 1}",
    "xlnet": "{model_type: xlnet, vocab_size: 83, d_model: 8, n_head: 1, n_layer: 1, d_inner: 8}",
}


@pytest.mark.parametrize(("model", "ranks"), [("gpt2", 1), slow("gpt2", 2), slow("xlnet", 1)])
def test_nine_micro_batches_in_ten_replay_after_50_steps(simulator, model, ranks):
    write_dialogues(simulator.folder / "dialogues.h5", 800)
    deck = [
        TINY / "deck.yaml",
        "task=dialogue",
        "model.from=null",
        f"model.config={CONFIGS[model]}",
        "data.train=dialogues.h5",
        "data.valid=null",
        "data.max_length=256",
        "batch.size=8",
        "precision=fp16",
        "loss_scale.window=10",  # so that the scale keeps changing too
    ]

    def products(steps, **env):
        _, counts = simulator.counted(f"train.steps={steps}", deck=deck, ranks=ranks, env=env)
        return sum(rank["gemms"] for rank in counts)

    # The simulator counts a product that the host asks for, and none that a graph replays.
    in_a_step = products(1, LOCKSTEP_CUDA_GRAPHS="0")
    assert products(100) - products(50) <= 0.1 * 50 * in_a_step


def test_a_replay_sees_each_steps_own_scale_and_data(simulator):
    trial = Trial.of_random_model(Gpt2(), simulator.folder)
    for mode in ("parallel.reproducible=false", "parallel.reproducible=true"):
        settings = ["device=cuda", "precision=fp16", "loss_scale.initial=4", "loss_scale.window=2"]
        replayed, direct = (
            trial.train(simulator, *settings, mode, env={"LOCKSTEP_CUDA_GRAPHS": graphs})
            for graphs in "10"
        )
        assert len(set(replayed.column("loss_scale"))) > 2
        assert replayed.digest == direct.digest
