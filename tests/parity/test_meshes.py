"""Every family, split over ranks, beside transformers: steps, each gradient, and the export.

The tiny models have an odd vocabulary, and a batch of 2 leaves ranks and stages without tokens.
Every step also compares all copies of each parameter.
"""

import functools

import pytest
import torch
from check import differences
from family import all_families, each_family
from harness import mesh, slow
from trial import Trial

FAMILIES = {family.name: family for family in all_families()}
# Four heads, where the usual tiny model has two.
WIDER = {
    "gpt2": {"n_embd": 32, "n_head": 4},
    "t5": {"num_heads": 4},
    "flant5": {"num_heads": 4},
    "xlnet": {"d_model": 32, "n_head": 4},
    "llama": {"num_hidden_layers": 4, "attention_bias": True, "mlp_bias": True},
    "qwen2": {"num_key_value_heads": 1},
    **{
        name: {} for name in ("qwen3", "mistral", "phi3", "gemma3", "qwen35", "mixtral", "qwen3moe")
    },
    "distilbert": {"dim": 32, "n_heads": 4},
}
BERTS = {"hidden_size": 32, "num_attention_heads": 4}
STRATEGIES = [
    ["memory.zero=0", "memory.reuse=false"],
    ["memory.zero=3", "memory.recompute=block"],
    ["memory.zero=1", "memory.recompute=block", "memory.reuse=false"],
    ["memory.zero=2"],
]

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        return Trial.of_random_model(FAMILIES[name], folder, **WIDER.get(name, BERTS))

    return make


def check(trial, program, *settings, ranks):
    run = trial.train(program, "train.check_every=1", *settings, ranks=ranks)
    trial.check_steps(run)
    trial.check_gradients(run)
    trial.check_export(run)


@pytest.mark.parametrize("axis", ["tensor", "context", "pipeline"])
@pytest.mark.parametrize("name", ["gpt2", "t5", "bert"])
def test_each_axis_alone(lockstep, trial_of, name, axis):
    check(trial_of(name), lockstep, f"parallel.{axis}=2", ranks=2)


@pytest.mark.parametrize("family", each_family("bert", "gpt2", "qwen3", "flant5", "xlnet"))
def test_all_axes_on_eight_ranks(lockstep, trial_of, family):
    name = family.name
    strategy = STRATEGIES[list(FAMILIES).index(name) % len(STRATEGIES)]
    check(trial_of(name), lockstep, *mesh(2, 2, 2), *strategy, ranks=8)


@pytest.mark.parametrize(
    ("name", "axes", "ranks", "strategy"),
    [
        pytest.param("llama", mesh(tensor=4), 8, 2, id="fewer key heads than tensor ranks"),
        pytest.param("qwen3", mesh(context=4), 4, 1, id="fewer key heads than context ranks"),
        pytest.param("llama", mesh(pipeline=4), 8, 3, id="fewer micro-batches than stages"),
        pytest.param("t5", mesh(pipeline=4), 8, 1, id="three stages share a table"),
    ],
)
def test_sizes_that_do_not_divide(lockstep, trial_of, name, axes, ranks, strategy):
    check(trial_of(name), lockstep, *axes, *STRATEGIES[strategy], ranks=ranks)


@pytest.mark.parametrize("name", ["flant5", slow("xlnet"), "xlmroberta"])
def test_dropout_is_that_of_one_rank(lockstep, trial_of, name):
    trial = trial_of(name)
    alone = trial.train(lockstep, *trial.family.dropout)
    split = trial.train(lockstep, *trial.family.dropout, *mesh(2, 2), *STRATEGIES[2], ranks=4)
    assert differences(alone.steps, trial.steps), "nothing was dropped"
    results = ("loss", "grad_norm", "lr", "targets")
    assert not differences(split.steps, [{key: s[key] for key in results} for s in alone.steps])


@pytest.mark.parametrize(("name", "axes"), [("qwen2", mesh(2, 2)), ("t5", mesh(2, 1, 2))])
def test_fp16_on_the_simulator(simulator, trial_of, name, axes):
    settings = ["device=cuda", "precision=fp16", "loss_scale.initial=256", "train.check_every=1"]
    trial = trial_of(name)
    trial.check_steps(trial.train(simulator, *settings, *axes, ranks=4), "fp16")
