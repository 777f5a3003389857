"""Mixtures with their experts spread over ranks, beside transformers on one."""

import functools

import pytest
import torch
from check import differences
from families.mixtures import Mixtral, Qwen3Moe
from harness import mesh
from safetensors.torch import save_file
from test_lora import LoraTrial
from trial import Trial

BALANCED = {"output_router_logits": True, "router_aux_loss_coef": 0.5}

torch.set_num_threads(1)


class Balanced(Qwen3Moe):
    def loss(self, model, examples):
        loss, targets = super().loss(model, examples)
        if not torch.is_grad_enabled():  # an evaluation has the language model's loss alone
            return loss, targets
        balancing = model(**self.inputs(examples)).aux_loss
        return loss + model.config.router_aux_loss_coef * balancing * targets, targets


class Lopsided(Mixtral):
    """One feature is large in every token, and it sends them all to expert 4."""

    def random_model(self, seed, **options):
        model = super().random_model(seed, **options | {"num_experts_per_tok": 1})
        with torch.no_grad():
            model.model.embed_tokens.weight[:, 0] += 9
            for layer in model.model.layers:
                layer.mlp.gate.weight[4, 0] += 3
        return model


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    @functools.cache
    def make(kind):
        options = BALANCED if kind is Balanced else {}
        return Trial.of_random_model(kind(), tmp_path_factory.mktemp(kind.__name__), **options)

    return make


def check(trial, program, *settings, ranks):
    run = trial.train(program, "train.check_every=1", *settings, ranks=ranks)
    trial.check_steps(run)
    trial.check_gradients(run)
    trial.check_export(run)
    return run


def results(run):
    return [{key: s[key] for key in ("loss", "grad_norm", "lr", "targets")} for s in run.steps]


@pytest.mark.parametrize("ranks", [1, 2, 3])
@pytest.mark.parametrize("kind", [Mixtral, Qwen3Moe])
def test_steps_gradients_and_export(lockstep, trial_of, kind, ranks):
    """A batch of two examples leaves the third rank without a token of its own."""
    strategy = [f"memory.zero={ranks}", f"memory.recompute={'block' if ranks == 2 else 'none'}"]
    check(trial_of(kind), lockstep, f"parallel.experts={ranks}", *strategy, ranks=ranks)


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (1, ["batch.micro_tokens=512"]),
        (1, ["batch.micro_tokens=1", "memory.recompute=block"]),
        (4, ["parallel.experts=2", "memory.zero=3", "batch.micro_tokens=40", *mesh()]),
        (4, ["parallel.experts=4"]),
        (4, ["parallel.experts=2", *mesh(pipeline=2)]),
        pytest.param(
            8, ["parallel.experts=2", *mesh(2, 2), "memory.zero=1"], marks=pytest.mark.slow
        ),
    ],
    ids=[
        "one micro-batch",
        "many",
        "copies of experts",
        "uneven",
        "pipeline",
        "tensor and context",
    ],
)
def test_the_balancing_loss_is_that_of_the_whole_step(lockstep, trial_of, ranks, settings):
    run = check(trial_of(Balanced), lockstep, *settings, ranks=ranks)
    assert min(run.column("balancing_loss")) > 0.5


def test_all_tokens_on_one_expert(lockstep, simulator, trial_of):
    trial = trial_of(Lopsided)
    for program, device in [(lockstep, "cpu"), (simulator, "cuda")]:
        run = check(trial, program, f"device={device}", "parallel.experts=3", ranks=3)
        assert run.column("expert_imbalance") == [6] * 8
    loads = next(step["expert_loads"] for step in run.steps if "expert_loads" in step)
    assert [[load > 0 for load in layer] for layer in loads] == [[0, 0, 0, 0, 1, 0]] * 2
    lockstep("report", run.output)
    assert "expert" in (run.output / "report.html").read_text()


@pytest.mark.parametrize("kind", [Mixtral, Balanced])
def test_fp16_and_planned_bytes_on_the_simulator(simulator, trial_of, kind):
    trial = trial_of(kind)
    settings = ["precision=fp16", "loss_scale.initial=256", "parallel.experts=2"]
    run, *_ = simulator.train_as_planned(*settings, deck=trial.deck, ranks=2)
    assert run.column("loss") == pytest.approx([step["loss"] for step in trial.steps], rel=0.01)


def test_a_checkpoint_resumes_on_another_count(lockstep, trial_of):
    trial = trial_of(Qwen3Moe)
    settings = ["train.save_every=4", "train.keep=9", "memory.zero=2"]
    run = trial.train(lockstep, *settings, "parallel.experts=3", output="run", ranks=3)
    max((run.output / "checkpoints").glob("step-*")).rename(lockstep.folder / "last")
    run = trial.train(lockstep, *settings, "parallel.experts=2", output="run", ranks=2)
    assert "step 4" in run.stderr
    trial.check_steps(run)
    trial.check_gradients(run)


def test_muon_is_that_of_one_rank(lockstep, trial_of):
    trial = trial_of(Mixtral)
    alone = trial.train(lockstep, "optimizer.name=muon")
    spread = trial.train(lockstep, "optimizer.name=muon", "parallel.experts=2", *mesh(), ranks=4)
    assert differences(alone.steps, trial.steps), "AdamW made the steps"
    assert not differences(spread.steps, results(alone))


def test_lora(lockstep):
    lora = LoraTrial(lockstep, Qwen3Moe())
    lora.check(lora.train(lockstep, "parallel.experts=2", ranks=2))


@pytest.mark.parametrize("kind", [Mixtral, Qwen3Moe])
def test_stacked_experts_load_as_separate_ones(lockstep, trial_of, kind):
    trial = trial_of(kind)
    family = trial.family
    model = family.random_model(3, **family.config(8, 32))
    model.config.save_pretrained(lockstep.folder / "stacked")
    assert model.state_dict()["model.layers.0.mlp.experts.gate_up_proj"].ndim == 3
    save_file(model.state_dict(), lockstep.folder / "stacked" / "model.safetensors")
    trial.check_steps(trial.train(lockstep, "model.from=stacked", "parallel.experts=2", ranks=2))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("parallel.experts=8", "parallel.experts"),
        ("model.config.num_experts_per_tok=7", "num_experts_per_tok"),
        ("model.config.router_jitter_noise=0.1", "router_jitter_noise"),
    ],
)
def test_refusals(lockstep, trial_of, setting, message):
    assert (
        message in lockstep("plan", *trial_of(Mixtral).deck, setting, "--ranks", 8, expect=2).stderr
    )
