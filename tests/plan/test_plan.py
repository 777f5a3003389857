"""What `plan` promises, and that `train` keeps to it."""

import json
import math
import re

import pytest
from harness import ROOT, tiny_deck

GIB = 2**30
DIALOGPT = [ROOT / "inputs" / "gpt2-762m.yaml", "device=cuda"]


def plan(program, *arguments, ranks=1):
    return json.loads(program("plan", *arguments, "--ranks", ranks, "--json").stdout)


def gpt2(*settings, **config):
    sizes = f"model.config={json.dumps(config)}"
    return [tiny_deck()[0], "model.from=null", sizes, "device=cuda", "precision=bf16", *settings]


def state_bytes(memory):
    return memory["weights_bytes"] + memory["gradients_bytes"] + memory["optimizer_bytes"]


def simulate(simulator, *settings, ranks):
    reports = simulator.folder / f"reports-{simulator.runs}"
    reports.mkdir()
    environment = {"LOCKSTEP_SIM_REPORT": str(reports), "LOCKSTEP_SIM_PATIENCE_MS": "60000"}
    simulator.train(*settings, ranks=ranks, env=environment)
    return [json.loads((reports / f"rank-{rank}.json").read_text()) for rank in range(ranks)]


@pytest.mark.parametrize(
    ("ranks", "settings"),
    [
        (1, ["precision=fp32"]),
        (2, ["precision=fp16", "memory.zero=2", "parallel.reproducible=true"]),
        (3, ["precision=bf16", "memory.zero=3", "memory.recompute=block"]),
    ],
)
def test_planned_bytes_are_allocated_bytes(simulator, ranks, settings):
    patient = {"LOCKSTEP_SIM_PATIENCE_MS": "60000"}
    *_, allocated = simulator.train_as_planned("train.steps=2", *settings, ranks=ranks, env=patient)
    assert allocated == allocated[:1] * ranks


# Whether a device has just finished when its host asks depends on the other rank's timing, so two
# ranks count a wait more or less now and then. A second wait in each step would count 8.
@pytest.mark.parametrize(("ranks", "waits"), [(1, [4]), (2, range(2, 7))])
def test_a_step_allocates_nothing_and_waits_for_the_device_once(simulator, ranks, waits):
    settings = ["device=cuda", "precision=fp16"]
    # An epoch has four steps, so the longer run meets no new shape.
    short, long = (
        simulate(simulator, *settings, f"train.steps={n}", ranks=ranks)[0] for n in (4, 8)
    )
    more = {key: long[key] - short[key] for key in long}
    assert more["allocations"] == more["gemm_searches"] == more["pageable_copies"] == 0
    assert more["host_waits"] in waits


@pytest.mark.parametrize("ranks", [2, 7, 64])
def test_stage_3_holds_its_share_and_a_few_units(lockstep, ranks):
    whole = plan(lockstep, *DIALOGPT, "memory.zero=0")
    assert state_bytes(whole) == pytest.approx(18 * whole["parameters"], rel=0.001)
    share = plan(lockstep, *DIALOGPT, "memory.zero=3", ranks=ranks)
    assert state_bytes(share) == pytest.approx(state_bytes(whole) / ranks, rel=0.001)
    embeddings, block = (50304 + 1024) * 1280, 12.02 * 1280**2
    assert 0 < share["communication_bytes"] <= 6 * (embeddings + 2 * block)


def test_762m_fits_two_small_gpus_but_not_one(lockstep):
    assert plan(lockstep, *DIALOGPT, "memory.limit=11GiB", ranks=2)["fits"]
    alone = lockstep("plan", *DIALOGPT, "memory.limit=11GiB", "memory.offload=false")
    assert "It does not fit" in alone.stdout and "it fits on 2 ranks" in alone.stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_huge_vocabulary_costs_little_in_logits(lockstep, device):
    arguments = gpt2("batch.size=8", "batch.micro_tokens=4096", vocab_size=250002, n_positions=512)
    assert 0 < plan(lockstep, *arguments, f"device={device}")["logits_bytes"] < GIB


def test_activations_grow_linearly_with_the_length(lockstep):
    short, long = (
        plan(lockstep, *gpt2("batch.size=1", n_positions=length, vocab_size=512))
        for length in (1024, 10240)
    )
    assert long["activations_bytes"] / short["activations_bytes"] == pytest.approx(10, rel=0.05)
    assert long["workspace_bytes"] <= 10 * short["workspace_bytes"]


def test_auto_gives_up_speed_only_as_memory_shrinks(lockstep):
    arguments = gpt2("batch.size=64", n_layer=24)
    limits = [80 * GIB, 16 * GIB, 4 * GIB, int(2.2 * GIB)]
    plans = [plan(lockstep, *arguments, f"memory.limit={limit}", ranks=8) for limit in limits]
    assert all(memory["peak_bytes"] <= limit for memory, limit in zip(plans, limits, strict=True))
    assert [plans[0][key] for key in ("micro_tokens", "zero", "recompute")] == [8192, 1, "none"]
    assert plans[-1]["zero"] >= 2


def test_auto_takes_the_saving_that_the_estimate_finds_fastest(lockstep):
    arguments = gpt2("batch.size=256", "memory.limit=4GiB", n_layer=24)

    def seconds(*settings):
        rows = plan(lockstep, *arguments, *settings, "--estimate", ranks=2)["estimate"]["strong"]
        return rows[1].get("seconds", math.inf)

    pinned = [
        seconds(f"memory.zero={zero}", f"memory.recompute={recompute}")
        for zero in (1, 2, 3)
        for recompute in ("none", "block")
    ]
    assert seconds() == min(pinned) < math.inf


def test_an_evaluation_saves_memory_too(lockstep):
    sizes = ["model.from=null", "model.config={vocab_size: 101, n_layer: 2}", "data.valid=null"]
    model = lockstep.train(*sizes, "train.steps=1").output / "model"

    def evaluate(*settings):
        result = lockstep("eval", *tiny_deck(), f"model.from={model}", *settings, ranks=2)
        mebibytes = float(re.search(r"([\d.]+) MiB a rank with", result.stderr)[1])
        return mebibytes, json.loads(result.stdout)["loss"]

    roomy, loss = evaluate()
    tight, same_loss = evaluate(f"memory.limit={int((roomy - 0.1) * 2**20)}")
    assert tight < roomy and same_loss == pytest.approx(loss, rel=1e-5)


def test_a_short_evaluation_takes_the_largest_micro_batch_that_fits(lockstep):
    sizes = "model.config={vocab_size: 101, n_layer: 2, n_embd: 384, n_head: 2}"
    model = lockstep.train("model.from=null", sizes, "train.steps=1").output / "model"

    def evaluate(*settings):
        shape = [f"model.from={model}", "batch.size=128", "parallel.threads=1"]
        said = lockstep("eval", *tiny_deck(), *shape, *settings).stderr
        found = re.search(r"([\d.]+) MiB a rank with batch.micro_tokens=(\d+)", said)
        return float(found[1]), int(found[2])

    roomy, tokens = evaluate()
    assert evaluate(f"memory.limit={int((roomy - 0.1) * 2**20)}")[1] == tokens // 2


def test_a_run_that_cannot_fit_says_what_would(lockstep):
    big = ["model.from=null", "model.config={vocab_size: 101, n_layer: 2}", "batch.size=8"]
    limit = "memory.limit=360MiB"
    refused = lockstep.train(*big, limit, expect=2)
    assert re.search(r"needs \d+\.\d MiB on each rank, but the limit is 360.0 MiB", refused.stderr)
    assert not refused.output.exists()

    arguments = [tiny_deck()[0], *big, limit]
    ranks = int(re.search(r"on (\d+) ranks", refused.stderr)[1])
    length = int(re.search(r"data.max_length=(\d+)", refused.stderr)[1])
    assert plan(lockstep, *arguments, "parallel.threads=1", ranks=ranks)["fits"]
    assert plan(lockstep, *arguments, f"data.max_length={length}")["fits"]
    assert not plan(lockstep, *arguments, f"data.max_length={length + 1}")["fits"]


def test_ranks_with_unequal_memory_agree(lockstep):
    roomy = plan(lockstep, *tiny_deck(), "parallel.threads=1", ranks=2)
    tight = f"memory.limit={roomy['peak_bytes'] - 1}"
    chosen = plan(lockstep, *tiny_deck(), "parallel.threads=1", tight, ranks=2)
    command = ["train", *tiny_deck(), "parallel.threads=1"]
    result = lockstep(*command, ":", "-n", "1", lockstep.path, *command, tight, ranks=1)
    assert chosen["fits"] and chosen["peak_bytes"] < roomy["peak_bytes"]
    assert "batch.micro_tokens={micro_tokens} memory.zero={zero}".format(**chosen) in result.stderr


def test_new_weights_are_gathered_under_the_next_forward_pass(lockstep):
    listing = lockstep("plan", *tiny_deck(), "memory.zero=1", "--ranks", 2, "--steps").stdout
    steps = re.findall(r"^(train|update) \d+ +\w+ +(.+)$", listing, re.MULTILINE)
    assert ("update", "start gathering block 1") in steps
    assert ("update", "finish gathering block 1") not in steps
    assert (
        steps.index(("train", "transformer.h.0.ln_2"))
        < steps.index(("train", "finish gathering block 1"))
        < steps.index(("train", "transformer.h.1.ln_1"))
    )


def test_the_step_list_overlaps_communication(lockstep):
    settings = ["memory.zero=3", "memory.recompute=block"]
    listing = lockstep("plan", *tiny_deck(), *settings, "--ranks", 2, "--steps").stdout
    steps = re.findall(r"^train \d+ +(\w+) +(.+)$", listing, re.MULTILINE)
    prefetch = steps.index(("forward", "start gathering block 1"))
    assert prefetch < steps.index(("forward", "transformer.h.0.ln_1"))
    assert (
        steps.index(("backward", "start reducing block 1"))
        < steps.index(("recomputation", "transformer.h.0.ln_1"))
        < steps.index(("backward", "finish reducing block 1"))
    )
