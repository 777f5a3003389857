"""Makes the folder `tiny`: a small GPT-2, its data, and PyTorch's figures for deck.yaml.

Run it with PYTHONPATH=tests.
"""

import json
from pathlib import Path

import reference
import shard_files
import torch
import transformers
from families.gpt2 import Gpt2

TINY = Path(__file__).parent / "tiny"
VOCABULARY = 101
# Batches of 5, 5, 5 and 2, with rows that have no target and rows of the full length.
TRAIN_LENGTHS = [17, 3, 40, 9, 26, 1, 33, 12, 2, 21, 40, 5, 16, 31, 8, 14, 37]
VALID_LENGTHS = [6, 40, 2, 19, 1, 27, 11]


def make_fixture(folder, family, model, train, valid):
    """Writes the model and the shards, and gives PyTorch's figures for them."""
    model.half().save_pretrained(folder / "model")
    (folder / "model" / "generation_config.json").unlink()
    shard_files.write_shard(folder / "train.h5", train)
    shard_files.write_shard(folder / "valid.h5", valid)

    model, _ = family.load(folder / "model")
    return {
        "made_with": f"PyTorch {torch.__version__}, transformers {transformers.__version__}",
        "eval_before": reference.evaluate(family, model, valid),
        "steps": reference.train(family, model, train),
        "eval": reference.evaluate(family, model, valid),
    }


def main():
    family = Gpt2()
    model = family.random_model(0, **family.config(32, 40) | {"vocab_size": VOCABULARY})
    train = reference.random_examples(1, TRAIN_LENGTHS, VOCABULARY)
    valid = reference.random_examples(2, VALID_LENGTHS, VOCABULARY)
    expected = make_fixture(TINY, family, model, train, valid)
    (TINY / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
