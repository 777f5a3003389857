"""Makes the folder `long`: a small Llama with heads of 64, long rows, and PyTorch's figures.

Its deck is `tiny`'s. check_overflow.py relies on the rare token and on the tiny epsilon.
Run it with PYTHONPATH=tests.
"""

import json
from pathlib import Path

import reference
import torch
from families.llama import Llama
from make_tiny import make_fixture

LONG = Path(__file__).parent / "long"
VOCABULARY = 101
RARE_TOKEN = VOCABULARY - 1
# Batches of 5, 5, 5 and 2. In each, one row crosses two tiles of 64 or more.
TRAIN_LENGTHS = [131, 3, 17, 9, 26, 1, 200, 12, 2, 21, 140, 5, 66, 31, 8, 14, 129]
VALID_LENGTHS = [6, 193, 2, 19]
# Of two ranks, the second gets the second longest row of a batch.
RARE_BATCH, RARE_ROW = 2, 12


def main():
    family = Llama()
    options = family.config(64, max(TRAIN_LENGTHS)) | {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "num_attention_heads": 2,
        "num_key_value_heads": 1,
        "rms_norm_eps": 1e-20,
    }
    model = family.random_model(0, **options)
    with torch.no_grad():
        for layer in model.model.layers:
            layer.self_attn.q_proj.weight *= 3  # or attention is near a mean, whatever its scores
    train = reference.random_examples(1, TRAIN_LENGTHS, RARE_TOKEN)
    train[RARE_ROW]["tokens"][1] = RARE_TOKEN
    valid = reference.random_examples(2, VALID_LENGTHS, RARE_TOKEN)
    expected = make_fixture(LONG, family, model, train, valid)

    # A skipped step leaves the weights, the moments and the schedule as they were.
    others = [example for row, example in enumerate(train) if row // 5 != RARE_BATCH]
    expected["overflow"] = {
        "token": RARE_TOKEN,
        "skipped": [step % 4 == RARE_BATCH for step in range(8)],
        "steps": reference.train(family, family.load(LONG / "model")[0], others)[:6],
    }
    (LONG / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
