"""However a run is launched, it gives the figures that PyTorch gave for the tiny model."""

import json

import pytest
from check import EXPECTED, LONG, differences, recorded, train
from harness import slow, tiny_deck

STRATEGIES = [(zero, recompute) for zero in range(4) for recompute in ("none", "block")]


def assert_matches(run, precision="fp32"):
    assert not differences(run.steps, EXPECTED["steps"], precision)
    assert not differences(run.evals, [EXPECTED["eval"]], precision)


def test_the_comparison_notices_another_recipe(lockstep):
    run = lockstep.train("optimizer.weight_decay=0.01")
    assert differences(run.steps, EXPECTED["steps"])


def test_the_comparison_leaves_no_result_out():
    theirs = {"loss": 2.0, "targets": 5}
    ours = {"step": 1, "perplexity": 7.389, **theirs}
    assert not differences([ours], [theirs])
    assert differences([ours | {"perplexity": 7.4}], [theirs])
    assert differences([ours | {"f1": 0.5}], [theirs])
    assert differences([ours], [theirs | {"f1": 0.5}])
    assert not differences([ours | {"f1": 0.5}], [theirs | {"f1": None}])


@pytest.mark.parametrize(("theta", "matches"), [(10000, True), (1000, False)])
def test_the_long_model_notices_other_attention_scores(lockstep, theta, matches):
    waves = f"model.config.rope_parameters={{rope_type: default, rope_theta: {theta}}}"
    steps = train(lockstep.path, LONG, 1, ["device=cpu", "precision=bf16", waves])[:-1]
    assert (not differences(steps, recorded(LONG)["steps"], "bf16")) == matches


# The last batch of an epoch has two examples, so three or four ranks leave some without any.
@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize("micro_tokens", [1, 64])
def test_any_ranks_and_micro_batches(lockstep, ranks, micro_tokens):
    assert_matches(lockstep.train(f"batch.micro_tokens={micro_tokens}", ranks=ranks))


@pytest.mark.parametrize("ranks", [1, 2, 3, 4])
@pytest.mark.parametrize(("zero", "recompute"), STRATEGIES)
def test_every_memory_strategy(lockstep, ranks, zero, recompute):
    settings = [f"memory.zero={zero}", f"memory.recompute={recompute}", "batch.micro_tokens=45"]
    assert_matches(lockstep.train(*settings, ranks=ranks))


@pytest.mark.parametrize("zero", [0, 2])
def test_reproducible_mode(lockstep, zero):
    settings = [f"memory.zero={zero}", "parallel.reproducible=true", "batch.micro_tokens=45"]
    assert_matches(lockstep.train(*settings, ranks=3))


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_sixteen_bits(lockstep, precision):
    assert_matches(lockstep.train(f"precision={precision}", ranks=2), precision)


@pytest.mark.parametrize(("ranks", "zero"), [(1, 0), (2, 0), (3, 3), (4, 0)])
def test_evaluation_counts_each_example_once(lockstep, ranks, zero):
    result = lockstep("eval", *tiny_deck(), f"memory.zero={zero}", ranks=ranks)
    assert not differences([json.loads(result.stdout)], [EXPECTED["eval_before"]])


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_the_simulator_in_sixteen_bits(simulator, precision):
    assert_matches(simulator.train("device=cuda", f"precision={precision}", ranks=2), precision)


def test_the_simulator_as_an_old_card(simulator):
    run = simulator.train("device=cuda", "precision=auto", env={"LOCKSTEP_SIM_ARCH": "75"})
    assert_matches(run, "fp16")
    assert run.column("loss_scale") == [65536] * 8


@pytest.mark.parametrize(
    ("zero", "recompute"),
    [each if each[0] % 2 == (each[1] == "block") else slow(*each) for each in STRATEGIES],
)
def test_every_memory_strategy_on_the_simulator(simulator, zero, recompute):
    number = STRATEGIES.index((zero, recompute))
    settings = [f"memory.zero={zero}", f"memory.recompute={recompute}", "batch.micro_tokens=45"]
    environment = {"LOCKSTEP_SIM_SEED": str(number + 1)}
    run = simulator.train("device=cuda", *settings, ranks=2 + number % 3, env=environment)
    assert_matches(run)
