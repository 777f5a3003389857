"""Every family in `families` beside transformers: eight AdamW steps of a tiny random model."""

import json

import pytest
import reference
import torch
import transformers
from check import TINY, differences
from family import all_families, each_family
from trial import LENGTHS, Trial

FAMILIES = all_families()
FAST_HEAD_SIZE = 64  # the GPU has fast attention kernels for it
# A batch of a few targets has large gradients, and a skipped step could not be compared.
SIXTEEN_BITS = ["loss_scale.initial=256"]

torch.set_num_threads(1)


def each(attribute):
    """Pairs of a family and one of its `variants` or `pretrained` models."""
    return [
        pytest.param(family, item, id=f"{family.name}-{item}")
        for family in FAMILIES
        for item in getattr(family, attribute)
    ]


@pytest.fixture(scope="module", params=each_family())
def family(request):
    return request.param


@pytest.fixture(scope="module")
def trial(family, tmp_path_factory):
    return Trial.of_random_model(family, tmp_path_factory.mktemp(family.name))


def test_steps_and_export(lockstep, trial):
    run = trial.train(lockstep, "memory.zero=0", "memory.recompute=none", ranks=2)
    trial.check_steps(run)
    trial.check_export(run)


@pytest.mark.parametrize(("zero", "recompute"), [(1, "block"), (2, "none"), (3, "block")])
def test_memory_strategies(lockstep, trial, zero, recompute):
    settings = [f"memory.zero={zero}", f"memory.recompute={recompute}", "batch.micro_tokens=1"]
    run = trial.train(lockstep, *settings, ranks=2)
    trial.check_steps(run)
    trial.check_export(run)


def test_one_rank_and_three_agree_with_dropout(lockstep, family, trial):
    alone = trial.train(lockstep, *family.dropout)
    settings = ["memory.zero=3", "memory.recompute=block", "batch.micro_tokens=1"]
    three = trial.train(lockstep, *family.dropout, *settings, ranks=3)
    assert differences(alone.steps, trial.steps), "nothing was dropped"
    results = ("loss", "grad_norm", "lr", "targets")
    steps = [{key: step[key] for key in results} for step in alone.steps]
    metrics = {key: value for key, value in alone.evals[0].items() if key not in ("event", "time")}
    assert not differences(three.steps, steps)
    assert not differences(three.evals, [metrics])


def test_bf16(lockstep, trial):
    trial.check_steps(trial.train(lockstep, "precision=bf16"), "bf16")


# The quick tests have each kind of model in fp16 on one simulated GPU, and a few on several.
@pytest.mark.slow
def test_fp16_on_the_simulator(simulator, trial):
    run = trial.train(simulator, "device=cuda", "precision=fp16", *SIXTEEN_BITS, ranks=2)
    trial.check_steps(run, "fp16")


@pytest.mark.parametrize(("kind", "variant"), each("variants"))
def test_variants(lockstep, kind, variant):
    trial = Trial.of_random_model(kind, lockstep.folder, **kind.variants[variant])
    run = trial.train(lockstep, "memory.zero=2", ranks=3)
    trial.check_steps(run)
    trial.check_export(run)


@pytest.fixture(scope="module")
def fast_trial(family, tmp_path_factory):
    """Its longest sequences span several of the fast kernels' tiles."""
    lengths = [length if length < 20 else 5 * length for length in LENGTHS]
    folder = tmp_path_factory.mktemp(family.name)
    return Trial.of_random_model(family, folder, FAST_HEAD_SIZE, lengths)


@pytest.mark.parametrize(
    "family", each_family("bert", "gpt2", "qwen3", "t5", "xlnet"), scope="module"
)
def test_fast_kernels_on_the_simulator(simulator, fast_trial):
    run = fast_trial.train(simulator, "device=cuda", "precision=fp16", *SIXTEEN_BITS)
    fast_trial.check_steps(run, "fp16")


@pytest.mark.skipif("not config.getoption('--gpu')", reason="it needs --gpu")
class TestOnAGpu:
    def test_fp32(self, simulator, trial):
        run = trial.train(
            simulator, "device=cuda", "memory.zero=3", "memory.recompute=block", ranks=1
        )
        trial.check_steps(run)
        trial.check_export(run)

    @pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
    def test_fast_kernels(self, simulator, fast_trial, precision):
        settings = ["device=cuda", f"precision={precision}", *SIXTEEN_BITS]
        fast_trial.check_steps(fast_trial.train(simulator, *settings, ranks=1), precision)


@pytest.fixture(scope="module")
def paragraphs(real_data):
    lines = (real_data / "text" / "wikitext2_valid.txt").read_text(encoding="utf-8").splitlines()
    return [line.strip() for line in lines if 200 < len(line) < 400][:4]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "name"), each("pretrained"))
def test_pretrained_loss_on_real_text(lockstep, paragraphs, kind, name):
    examples = kind.examples_of_text(transformers.AutoTokenizer.from_pretrained(name), paragraphs)
    kind.write_shard(lockstep.folder / "text.h5", examples)
    settings = [f"task={kind.task}", f"model.from={name}", "data.valid=text.h5", *kind.settings]
    ours = json.loads(lockstep("eval", TINY / "deck.yaml", *settings, "data.max_length=256").stdout)
    theirs = reference.evaluate(kind, kind.load(name)[0], examples)
    print(f"{name}: Lockstep {ours['loss']:.7f}, transformers {theirs['loss']:.7f}")
    assert not differences([ours], [theirs])
