"""The decks in inputs/, and the keys that the guide to migrating names."""

import json
import os
import re
import subprocess

import pytest
from harness import MPI_ENVIRONMENT, ROOT, tiny_deck

BASE = {"hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12}
# The shapes of the published models, so that planning needs no download.
PUBLISHED = {
    "FacebookAI/xlm-roberta-base": BASE
    | {"model_type": "xlm-roberta", "vocab_size": 250002, "max_position_embeddings": 514},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {
        "model_type": "llama",
        "vocab_size": 49152,
        "hidden_size": 576,
        "intermediate_size": 1536,
        "num_hidden_layers": 30,
        "num_attention_heads": 9,
        "num_key_value_heads": 3,
        "tie_word_embeddings": True,
    },
    "google-bert/bert-base-uncased": BASE | {"model_type": "bert"},
    "google-t5/t5-base": {
        "model_type": "t5",
        "d_model": 768,
        "d_ff": 3072,
        "num_layers": 12,
        "num_heads": 12,
    },
    "microsoft/DialoGPT-large": {"model_type": "gpt2", "n_embd": 1280, "n_layer": 36, "n_head": 20},
    "openai-community/gpt2": {"model_type": "gpt2"},
    "xlnet/xlnet-base-cased": BASE | {"model_type": "xlnet", "d_inner": 3072},
}


# tests/mesh has those that need more than one card.
SMALL_DECKS = sorted(
    d for d in ROOT.glob("inputs/*.yaml") if not d.name.startswith(("llama", "qwen"))
)


@pytest.mark.parametrize("deck", SMALL_DECKS, ids=lambda deck: deck.stem)
def test_every_deck_plans(lockstep, deck):
    overrides = ["device=cuda", "model.tokenizer=bytes"]
    if published := re.search(r"^  from: (\S+)", deck.read_text(), re.MULTILINE):
        (lockstep.folder / "config.json").write_text(json.dumps(PUBLISHED[published[1]]))
        overrides.append("model.from=.")
    assert json.loads(lockstep("plan", deck, *overrides, "--json").stdout)["fits"]


@pytest.mark.parametrize("job", sorted((ROOT / "jobs").glob("pretrain-*.sh")), ids=lambda j: j.stem)
def test_a_pretraining_job_trains_its_deck(lockstep, job):
    """Shrunk, and with stand-ins for Slurm's commands. tests/failures runs --slurm under Slurm."""
    srun = lockstep.folder / "srun"
    srun.write_text('#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n')
    scontrol = lockstep.folder / "scontrol"
    scontrol.write_text("#!/bin/sh\necho node1\n")
    for command in (srun, scontrol):
        command.chmod(0o755)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "num_hidden_layers": 1}
    if "gpt2" not in job.stem:
        sizes |= {"intermediate_size": 16, "num_key_value_heads": 1}
    settings = [f"model.config.{key}={size}" for key, size in sizes.items()]
    settings += ["data.train=[docs/data.md, docs/gpu.md, docs/lora.md]", "data.valid=null"]
    settings += ["model.tokenizer=bytes", "data.max_length=16", "batch.size=4", "train.steps=2"]
    path = f"{lockstep.folder}:{os.environ['PATH']}"
    environment = {**os.environ, **MPI_ENVIRONMENT, "PATH": path, "LOCKSTEP": str(lockstep.path)}
    environment |= {"SLURM_JOB_NODELIST": "node1", "SLURM_TASKS_PER_NODE": "1"}
    environment["SLURM_MPI_TYPE"] = "pmix"
    output = lockstep.folder / "run"
    subprocess.run([job, *settings, f"output={output}"], cwd=ROOT, env=environment, check=True)
    assert (output / "model" / "model.safetensors").exists()


def test_migrating_names_only_keys_and_decks_that_exist():
    """The table in decks.md is held to the program's by io/deck_test.cpp."""
    keys = set(re.findall(r"^\| `([a-z_.]+)`", (ROOT / "docs" / "decks.md").read_text(), re.M))
    guide = (ROOT / "docs" / "migrating.md").read_text()
    named = {
        ".".join(word.split(".")[:2])
        for word in re.findall(r"`([a-z_]+\.[a-z_.]+)[`=]", guide)
        if not word.endswith((".json", ".jsonl", ".py"))
    }
    assert len(named) > 30 and named <= keys, named - keys
    decks = re.findall(r"`([\w-]+\.yaml)`", guide)
    assert decks and all((ROOT / "inputs" / deck).exists() for deck in decks)


@pytest.mark.parametrize(
    "fault",
    [
        ["data.weights=[0.8, 0.2]"],
        ["data.valid=null", "train.keep_best=true"],
        ["data.train=text.txt", "model.tokenizer=bytes", "data.format=josnl"],
        ["schedule.decay_fraction=0.5"],
        ["model.revision=v1"],
    ],
    ids=lambda fault: fault[-1],
)
def test_plan_refuses_what_train_does(lockstep, fault):
    (lockstep.folder / "text.txt").write_text("some text")
    train, plan = (lockstep(verb, *tiny_deck(), *fault, expect=2) for verb in ("train", "plan"))
    assert plan.stderr.splitlines()[-1] == train.stderr.splitlines()[-1]
    assert fault[-1].split("=")[0] in plan.stderr


def test_plan_needs_no_data_but_says_what_is_missing(lockstep):
    done = lockstep("plan", *tiny_deck(), "data.train=else\x1b[2Jwhere")
    assert "warning: command line: data.train: else [2Jwhere" in done.stderr
