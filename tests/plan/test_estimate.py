"""`plan --estimate`, against arithmetic done by hand for GPT-2 124M."""

import json

import pytest

DECK = """
task: causal_lm
model: {config: {model_type: gpt2}}
batch: {size: 32}
precision: bf16
memory: {limit: 80GiB, zero: 0}
"""
LAYERS, WIDTH, LENGTH, PADDED_WORDS = 12, 768, 1024, 50304
IN_PRODUCTS = 12 * LAYERS * WIDTH**2 + PADDED_WORDS * WIDTH
FLOPS = 32 * LENGTH * (6 * IN_PRODUCTS + 6 * LAYERS * WIDTH * (LENGTH + 1))
GRADIENT_BYTES = 4 * 124_475_904
FREE = {"--memory-bandwidth": 1e9, "--bandwidth": 1e9, "--latency": 0, "--tflops": 500}


@pytest.fixture
def estimate(lockstep, tmp_path):
    (tmp_path / "deck.yaml").write_text(DECK)

    def run(*settings, **speeds):
        options = FREE | {f"--{name}": value for name, value in speeds.items()}
        words = [f"{name}={value}" for name, value in options.items()]
        output = lockstep("plan", "deck.yaml", *settings, "--json", "--estimate", *words).stdout
        sweeps = json.loads(output)["estimate"]
        return ({row["ranks"]: row for row in sweeps[name]} for name in ("strong", "weak"))

    return run


def test_with_free_links_only_the_products_count(estimate):
    strong, weak = estimate("device=cuda", "batch.micro_tokens=8192")
    assert list(strong) == [1, 2, 4, 8, 16, 32] and max(weak) == 1024
    for ranks, row in strong.items():
        assert row["flops_per_rank"] == pytest.approx(FLOPS / ranks)
        assert row["seconds"] == pytest.approx(FLOPS / ranks / 500e12, rel=1e-4)
    assert weak[1024]["batch"] == 32 * 1024
    assert weak[1024]["efficiency"] == pytest.approx(1, rel=1e-4)


def test_a_gpu_hides_all_but_the_last_reduction(estimate):
    _, weak = estimate("device=cuda", bandwidth=100)
    embeddings = 4 * (PADDED_WORDS + LENGTH + 2) * WIDTH
    last_block = 4 * (12 * WIDTH**2 + 13 * WIDTH)
    on_the_link = 2 * 7 / 8 * (embeddings + last_block) / 100e9
    assert weak[8]["exposed_seconds"] == pytest.approx(on_the_link, rel=0.01)


def test_a_cpu_hides_nothing(estimate):
    _, weak = estimate("device=cpu", bandwidth=1, latency=1000)
    reductions, rounds = 13 + 1 + 2, 2 * 3  # the units, the norm, and two sums on the host
    expected = 2 * 7 / 8 * GRADIENT_BYTES / 1e9 + reductions * rounds * 1e-3
    assert weak[8]["exposed_seconds"] == pytest.approx(expected, rel=0.001)


def test_the_table_says_what_it_is(lockstep, tmp_path):
    (tmp_path / "deck.yaml").write_text(DECK)
    words = ["plan", "deck.yaml", "device=cuda", "model.config.n_layer=1"]
    assert "An estimate, not a measurement" in lockstep(*words, "--estimate").stdout
    assert "--estimate" in lockstep(*words, "--tflops=1", expect=2).stderr


def test_a_decoders_work_does_not_grow_with_the_micro_batches(estimate):
    deck = ["task=fusion_qa", "model.config={model_type: t5}", "fusion_qa.passages=4"]
    deck += ["data.max_length=64", "batch.size=256", "device=cuda"]
    whole, cut = (
        next(estimate(*deck, f"batch.micro_tokens={tokens}"))[1]["flops_per_rank"]
        for tokens in (65536, 8192)
    )
    assert cut == pytest.approx(whole)
