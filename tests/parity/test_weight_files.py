"""A model scores the same from every kind of file that its weights are published in."""

import json
import os
import shutil

import pytest
import torch
from check import TINY
from family import each_family
from harness import tiny_deck
from safetensors.torch import load_file

LEGACY = {"_use_new_zipfile_serialization": False}


def column_major(tensor):
    """As in the checkpoints that were converted from TensorFlow."""
    return tensor.t().contiguous().t() if tensor.ndim == 2 else tensor


def save_sharded(tensors, folder):
    places = {name: f"pytorch_model-{i % 2}.bin" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        torch.save({name: tensors[name] for name in tensors if places[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize("family", each_family())
def test_every_family_from_every_kind_of_folder(lockstep, tmp_path, family):
    model = family.random_model(3, **family.config(8, 32))
    family.write_shard(tmp_path / "data.h5", family.examples(4, [17, 3, 32]))
    model.save_pretrained(tmp_path / "plain")
    tensors = load_file(tmp_path / "plain" / "model.safetensors")
    for name in ("legacy", "sharded"):
        shutil.copytree(tmp_path / "plain", tmp_path / name)
        (tmp_path / name / "model.safetensors").unlink()
    transposed = {name: column_major(tensor) for name, tensor in tensors.items()}
    torch.save(transposed, tmp_path / "legacy" / "pytorch_model.bin", **LEGACY)
    save_sharded(tensors, tmp_path / "sharded")

    def loss(folder):
        settings = [f"task={family.task}", f"model.from={folder}", "data.valid=data.h5"]
        done = lockstep("eval", TINY / "deck.yaml", *settings, *family.settings)
        return json.loads(done.stdout)["loss"]

    assert loss("legacy") == loss("sharded") == loss("plain")


def test_a_pkl_as_dialogpt_saves_it(lockstep, tmp_path):
    """In fp16, under DistributedDataParallel, with a tied head, old names and an old config."""
    tensors = {}
    for name, tensor in load_file(TINY / "model" / "model.safetensors").items():
        if ".ln_" in name:
            name = name.replace(".weight", ".g").replace(".bias", ".b")
        tensors["module.transformer." + name.removeprefix("transformer.")] = tensor.half()
    tensors["module.lm_head.decoder.weight"] = tensors["module.transformer.wte.weight"]
    tensors["module.transformer.h.0.attn.bias"] = torch.ones(1, 1, 40, 40).tril()
    (tmp_path / "old").mkdir()
    torch.save(tensors, tmp_path / "old" / "small_ft.pkl", **LEGACY)
    config = json.loads((TINY / "model" / "config.json").read_text())
    sizes = {key: config[key] for key in config if key.startswith("n_") or key == "vocab_size"}
    (tmp_path / "old" / "config.json").write_text(json.dumps(sizes))

    run = lockstep.train("model.from=old/small_ft.pkl", "memory.zero=3", ranks=2)
    assert "has no use for" not in run.stderr
    assert run.digest == lockstep.train("memory.zero=3", ranks=2).digest

    (tmp_path / "old" / "config.json").unlink()
    arguments = ["eval", *tiny_deck(), "model.from=old/small_ft.pkl"]
    assert "old/config.json" in lockstep(*arguments, expect=2).stderr
    alone = lockstep(*arguments, f"model.config={json.dumps(sizes)}")
    assert json.loads(alone.stdout) == json.loads(lockstep("eval", *tiny_deck()).stdout)


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("options", [{}, LEGACY], ids=["zip", "legacy"])
def test_code_in_a_pickle_is_refused_and_not_run(lockstep, tmp_path, options):
    shutil.copy(TINY / "model" / "config.json", tmp_path)
    torch.save({"a": torch.ones(1), "b": MakesAFolder()}, tmp_path / "pytorch_model.bin", **options)
    done = lockstep("eval", *tiny_deck(), "model.from=.", expect=2)
    assert "the pickle asks for 'posix.mkdir'" in done.stderr
    assert not (tmp_path / "ran").exists()
