"""Settings that must not change a single bit of the weights."""

import json
import random

import pytest

RANDOM = ["model.dropout=0.1", "data.shuffle=true", "batch.size=7", "batch.micro_tokens=40"]
REPRODUCIBLE = [*RANDOM, "parallel.reproducible=true", "parallel.threads=1"]


@pytest.mark.parametrize("zero", [0, 3])
def test_recomputation_and_buffer_reuse(lockstep, zero):
    settings = [*RANDOM, "precision=bf16", f"memory.zero={zero}"]
    plain = lockstep.train(*settings, "memory.recompute=none", ranks=2)
    for change in (["memory.recompute=block"], ["memory.recompute=block", "memory.reuse=false"]):
        assert lockstep.train(*settings, *change, ranks=2).digest == plain.digest
    assert lockstep.train(*settings, "train.seed=1", ranks=2).digest != plain.digest


def test_dropout_and_new_weights_do_not_depend_on_the_ranks(lockstep):
    new = ["model.from=null", "model.config={vocab_size: 101, n_embd: 32, n_head: 2, n_layer: 1}"]
    alone, three = (lockstep.train(*RANDOM, *new, ranks=ranks) for ranks in (1, 3))
    assert three.column("loss") == pytest.approx(alone.column("loss"), rel=1e-5)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_reproducible_on_any_rank_count(lockstep, precision):
    settings = [*REPRODUCIBLE, f"precision={precision}", f"loss_scale.initial={2**21}"]
    runs = [lockstep.train(*settings, f"memory.zero={n - 1}", ranks=n) for n in (1, 2, 3, 4)]
    assert any(runs[0].column("skipped")) == (precision == "fp16")
    assert runs[0].column("skipped").count(False) >= 4

    lockstep.train(*settings, "train.time_limit=1e-6", ranks=3, output="resumed", expect=75)
    runs.append(lockstep.train(*settings, ranks=2, output="resumed"))
    assert len({run.digest for run in runs}) == 1
    assert len({tuple(run.column("grad_norm")) for run in runs}) == 1


@pytest.mark.parametrize("seed", range(3))
def test_resharding_at_every_step_changes_no_bit(lockstep, seed):
    """Odd sizes put the ends of the ranks' slices anywhere within the tensors."""
    draw = random.Random(seed)
    heads = draw.randint(1, 3)
    config = {"vocab_size": draw.randint(101, 140), "n_positions": 40, "n_head": heads}
    config |= {"n_embd": 4 * heads, "n_inner": draw.randint(3, 50), "n_layer": draw.randint(1, 3)}
    settings = [*REPRODUCIBLE, "model.from=null", f"model.config={config}", "train.steps=4"]
    for _ in range(4):
        launch = [f"memory.zero={draw.randint(0, 3)}", "train.time_limit=1e-6"]
        lockstep.train(*settings, *launch, ranks=draw.randint(1, 4), output="mixed", expect=75)
    assert lockstep.train(*settings, output="mixed").digest == lockstep.train(*settings).digest


def test_other_runs_do_depend_on_the_rank_count(lockstep):
    assert lockstep.train(*RANDOM, ranks=1).digest != lockstep.train(*RANDOM, ranks=3).digest


def test_reproducible_on_the_simulator(simulator):
    settings = [*REPRODUCIBLE, "device=cuda", "precision=fp16", "train.steps=4"]
    launches = [(1, 0), (2, 1), (3, 3)]
    runs = [simulator.train(*settings, f"memory.zero={z}", ranks=n) for n, z in launches]
    assert len({run.digest for run in runs}) == 1


@pytest.mark.parametrize("zero", [0, 3])
def test_cuda_graphs(simulator, tmp_path, zero):
    (tmp_path / "text.txt").write_text("".join(f"{n * n} " for n in range(200)))
    settings = [
        *("model.from=null", "model.config={vocab_size: 264, n_embd: 32, n_head: 1, n_layer: 2}"),
        *("model.tokenizer=bytes", "data.train=text.txt", "data.valid=null", "data.max_length=8"),
        *("batch.size=6", "batch.micro_tokens=8", "model.dropout=0.1", "train.steps=5"),
        *("device=cuda", "precision=bf16", f"memory.zero={zero}"),
    ]

    def train(graphs):
        env = {"LOCKSTEP_CUDA_GRAPHS": graphs, "LOCKSTEP_SIM_REPORT": str(tmp_path)}
        digest = simulator.train(*settings, ranks=2, env=env).digest
        return digest, json.loads((tmp_path / "rank-1.json").read_text())["graph_launches"]

    (plain, none), (replayed, some) = train("0"), train("1")
    assert none == 0 < some
    assert replayed == plain
