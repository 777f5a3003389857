"""How `plan` chooses a mesh, and what it refuses."""

import json
import re

import pytest
from harness import ROOT, mesh, tiny_deck

LLAMA_8B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
LLAMA_70B = LLAMA_8B | dict(zip(SIZES, (8192, 28672, 80, 64), strict=True))
LLAMA_405B = LLAMA_8B | dict(zip(SIZES, (16384, 53248, 126, 128), strict=True))


def new_model(config, *settings):
    return [tiny_deck()[0], "model.from=null", f"model.config={json.dumps(config)}", *settings]


def on_gpus(config, length, batch, *settings):
    sizes = [f"data.max_length={length}", f"batch.size={batch}"]
    return new_model(config, "device=cuda", "precision=bf16", *sizes, *settings)


def plan(program, *arguments, ranks):
    return json.loads(program("plan", *arguments, "--ranks", ranks, "--json").stdout)


@pytest.mark.parametrize(
    ("config", "length", "batch", "ranks"),
    [(LLAMA_8B, 131072, 8, 8), (LLAMA_70B, 131072, 64, 512), (LLAMA_405B, 8192, 2048, 1024)],
    ids=["8B", "70B", "405B"],
)
def test_auto_finds_a_fit(lockstep, config, length, batch, ranks):
    chosen = plan(lockstep, *on_gpus(config, length, batch), ranks=ranks)
    axes = chosen["mesh"]
    assert chosen["fits"] and chosen["peak_bytes"] < 80 * 2**30
    assert axes["tensor"] * axes["context"] * axes["pipeline"] * axes["data"] == ranks
    assert axes["data"] < ranks and axes["tensor"] <= 8
    seconds = [one["seconds"] for one in chosen["meshes"]]
    assert len(seconds) > 1 and seconds == sorted(seconds)


def test_a_model_that_fits_is_not_split(lockstep):
    chosen = plan(lockstep, *on_gpus({"model_type": "gpt2"}, 1024, 64), ranks=8)
    assert chosen["mesh"] == {"data": 8, "tensor": 1, "context": 1, "pipeline": 1, "experts": 1}


def test_the_links_decide(lockstep):
    arguments = on_gpus(LLAMA_8B, 131072, 16)
    assert plan(lockstep, *arguments, "--node-size", 2, ranks=16)["mesh"]["tensor"] <= 2

    def exposed(bandwidth):
        options = [*mesh(8), "--node-bandwidth", bandwidth, "--estimate"]
        rows = plan(lockstep, *arguments, *options, ranks=8)["estimate"]["strong"]
        return rows[0]["exposed_seconds"]

    assert exposed(40) / exposed(400) == pytest.approx(10, rel=0.1)


def test_reproducible_mode_never_lets_the_launch_choose(lockstep):
    chosen = plan(lockstep, *on_gpus(LLAMA_8B, 131072, 8, "parallel.reproducible=true"), ranks=8)
    assert chosen["mesh"]["data"] == 8 and not chosen["fits"]


@pytest.mark.parametrize(
    ("settings", "ranks"), [(mesh(), 8), (["parallel.reproducible=true"], 8), ([], 1)]
)
def test_a_shortfall_is_told_of_a_mesh_that_fits(lockstep, settings, ranks):
    arguments = on_gpus(LLAMA_8B, 131072, 8, *settings)
    said = lockstep("plan", *arguments, "--ranks", ranks).stderr
    more, keys = re.search(r"it fits (?:on (\d+) ranks )?with ([^,\n]+)", said).groups()
    advised = [word for word in arguments if word not in mesh()] + keys.split()
    assert plan(lockstep, *advised, ranks=int(more or ranks))["fits"]


def test_the_cut_does_not_depend_on_the_batch(lockstep):
    sizes = {"model_type": "t5", "num_layers": 12}
    settings = ["task=fusion_qa", "fusion_qa.passages=4", "batch.micro_tokens=1", *mesh(1, 1, 8)]
    small, large = (plan(lockstep, *on_gpus(sizes, 256, n, *settings), ranks=8) for n in (8, 384))
    assert small["stage_blocks"] == large["stage_blocks"]


def test_the_cut_counts_the_head(lockstep):
    # GPT-2's head costs as much as five of its blocks.
    chosen = plan(lockstep, *on_gpus({"model_type": "gpt2"}, 1024, 64, *mesh(1, 1, 2)), ranks=2)
    assert chosen["stage_blocks"] in ([8, 4], [9, 3])


@pytest.mark.parametrize(
    ("axes", "ranks", "cause", "nearest"),
    [
        (mesh(tensor=4), 4, "2 attention heads do not divide among 4 ranks", mesh(tensor=2)),
        (mesh(context=3), 6, "2 attention heads do not divide among 3 ranks", mesh(context=2)),
        (mesh(pipeline=4), 4, "only 2 blocks for 4 stages", mesh(pipeline=2)),
        (mesh(tensor=2), 3, "2 ranks for each copy of the model, and there are 3", mesh()),
    ],
)
def test_a_refusal_names_the_nearest_mesh(lockstep, axes, ranks, cause, nearest):
    said = lockstep("plan", *tiny_deck(), *axes, "--ranks", ranks, expect=2).stderr
    assert cause in said and f"the nearest mesh that works is {' '.join(nearest)}" in said


def test_train_refuses_it_once_and_names_the_key(lockstep):
    said = lockstep.train(*mesh(tensor=2, pipeline=3), ranks=6, expect=2).stderr
    assert said.count("error: ") == 1 and "error: command line: parallel.pipeline: the" in said


@pytest.mark.parametrize(
    ("axes", "settings"),
    [(mesh(2, 1, 2), ["optimizer.name=muon"]), (mesh(1, 2, 2), ["memory.zero=3"])],
)
def test_planned_bytes_are_allocated_bytes(simulator, axes, settings):
    simulator.train_as_planned("precision=fp16", "train.steps=2", *axes, *settings, ranks=4)


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("llama-*.sh")), ids=lambda j: j.stem)
def test_each_job_fits_the_nodes_that_it_asks_for(lockstep, job):
    options = dict(
        line.removeprefix("#SBATCH --").partition("=")[::2] for line in job.read_text().splitlines()
    )
    ranks = int(options["nodes"]) * int(options["ntasks-per-node"])
    (lockstep.folder / "config.json").write_text(
        json.dumps(LLAMA_70B if "70b" in job.stem else LLAMA_8B)
    )
    deck = ROOT / "inputs" / f"{job.stem}.yaml"
    assert plan(lockstep, deck, "model.from=.", "--gpu", "h100", ranks=ranks)["fits"]


def test_qwen3_30b_a3b_fits_16_cards(lockstep):
    config = {"model_type": "qwen3_moe", "num_hidden_layers": 48, "head_dim": 128}
    (lockstep.folder / "config.json").write_text(json.dumps(config | {"norm_topk_prob": True}))
    deck = [ROOT / "inputs" / "qwen3-30b-a3b.yaml", "model.from=.", "task=causal_lm"]
    memory = plan(lockstep, *deck, "--gpu", "h100", ranks=16)
    assert memory["parameters"] == 30_532_122_624
    assert memory["fits"] and memory["host_bytes"] == 0
