"""`lockstep inspect`, against what h5py and safetensors find in the same files."""

import json
import re
import shutil

import h5py
import numpy as np
import pytest
from harness import ROOT, TINY
from safetensors.numpy import load_file

FIXTURES = ROOT / "tests" / "fixtures"


def test_the_histogram_counts_the_rows(lockstep):
    with h5py.File(TINY / "train.h5") as shard:
        lengths = np.diff(shard["offsets"])
    text = lockstep("inspect", TINY / "train.h5").stdout
    assert f"{len(lengths)} examples of {lengths.sum()} tokens" in text
    bars = re.findall(r"(\d+)(?: to (\d+))? \| #* +(\d+)", text)
    assert sum(int(count) for *_, count in bars) == len(lengths)
    for low, high, count in bars:
        assert int(count) == ((lengths >= int(low)) & (lengths <= int(high or low))).sum()


def test_prepared_dialogues_show_what_is_learnt(lockstep):
    (lockstep.folder / "talk.jsonl").write_text(
        json.dumps({"dialogue": ["Tea?\x1b", "Oui,\ncafé."]})
    )
    deck = {"task": "dialogue", "model": {"config": {"n_layer": 1}, "tokenizer": "bytes"}}
    (lockstep.folder / "deck.yaml").write_text(json.dumps(deck))
    lockstep("prepare", "deck.yaml", "data.train=talk.jsonl", "data.valid=talk.jsonl")
    result = lockstep("inspect", "runs/deck")
    example = r"<|endoftext|><sp2>Tea?\x1b<sp1>⟦Oui,\ncafé.<|endoftext|>⟧"
    assert result.stdout.count(example) == 2 and not result.stderr
    other = lockstep("inspect", "runs/deck/shards", "--tokenizer", "bytes")
    assert "prepared with another tokenizer" in other.stderr


@pytest.mark.parametrize(
    ("labels", "text", "ids"),
    [
        ([-100, ord("i"), -100], "h⟦a→i⟧t", "104 ⟦97→105⟧ 116"),
        ([1, -100, 0], "⟦h→1⟧a⟦t→0⟧", "⟦104→1⟧ 97 ⟦116→0⟧"),
        ([-100, *b"at"], "h⟦at⟧", "104 ⟦97 116⟧"),
    ],
)
def test_each_kind_of_label(lockstep, labels, text, ids):
    with h5py.File(lockstep.folder / "own.h5", "w") as shard:
        shard.update({"tokens": list(b"hat"), "offsets": [0, 3], "labels": labels})
    assert f"\n  {text}\n" in lockstep("inspect", "own.h5", "--tokenizer", "bytes").stdout
    assert f"\n  {ids}\n" in lockstep("inspect", "own.h5").stdout


def test_a_model_folder_and_a_file_of_weights(lockstep):
    tensors = load_file(TINY / "model/model.safetensors")
    text = lockstep("inspect", TINY / "model").stdout
    assert f"{sum(each.size for each in tensors.values())} values in {len(tensors)} tensors" in text
    assert "gpt2, of width 64" in text
    assert re.search(r"2 x transformer\.h\.\*\.mlp\.c_fc\.weight +\[64, 96\] F16", text)
    files = [FIXTURES / "weights" / name for name in ("zip.bin", "expected.safetensors")]
    pickled, safe = [lockstep("inspect", file).stdout.split("\n", 1)[1] for file in files]
    assert pickled == safe


@pytest.mark.parametrize("version", [1, 2])
def test_a_checkpoint_is_described_and_verified(lockstep, version):
    run = shutil.copytree(FIXTURES / f"checkpoint-{version}/run", lockstep.folder / "run")
    text = lockstep("inspect", "run").stdout
    assert f"format {version}, in 2 parts\nStep 3," in text
    assert ("LoRA: rank 2" in text) == (version == 2)
    with next(run.rglob("rank-00001.safetensors")).open("ab") as file:
        file.write(b" ")
    assert "rank-00001.safetensors: its checksum" in lockstep("inspect", "run", expect=2).stderr


def test_anything_else_is_refused(lockstep):
    assert "`lockstep prepare` makes" in lockstep("inspect", ROOT / "README.md", expect=2).stderr
    assert "absent: no such file" in lockstep("inspect", "absent", expect=2).stderr
