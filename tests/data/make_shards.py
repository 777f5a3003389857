"""Writes tests/fixtures/shards. Usage: make_shards.py LOCKSTEP

version1.h5 stands for the files that users already have, so it is written only if it is absent.
version2.h5 does too: it is the shard that the test ShardsKeepAllThatAnExampleHolds prepares.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

FOLDER = Path(__file__).parents[1] / "fixtures" / "shards"
COLUMNS = {
    "tokens": np.array([1, 2, 200, 256, 5], "u2"),
    "offsets": np.array([0, 3, 3, 5], "u8"),
    "labels": np.array([-100, -100, 200, 256, 5], "i2"),
    "type_ids": np.array([0, 0, 1, 1, 1], "i1"),
}
QUESTIONS = {
    "tokens": [1, 2, 3, 4, 5, 6, 9],
    "labels": [-100, 2, 3, 4, 5, 6, 9],
    "type_ids": [0, 0, 0, 1, 1, 1, 1],
    "offsets": [0, 4, 4, 6, 7],
    "groups": [0, 3, 4],
    "targets": [7, 256, 8, 1, 2, 3],
    "target_offsets": [0, 2, 3, 6],
    "target_groups": [0, 2, 3],
    "sentences": list("é".encode()),
    "sentence_offsets": [0, 2, 2],
    "sentence_groups": [0, 2, 2],
    "references": list(b"r"),
    "reference_offsets": [0, 1],
    "reference_groups": [0, 1, 1],
}
DECK = """
task: causal_lm
model: {config: {model_type: gpt2, vocab_size: 257}, tokenizer: bytes}
data: {train: a.txt, max_length: 8}
"""


def prepare_version1(lockstep: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "a.txt").write_text("one step at once\n")
        Path(scratch, "a.yaml").write_text(DECK)
        subprocess.run([lockstep, "prepare", "a.yaml"], cwd=scratch, check=True)
        shutil.copy(next(Path(scratch).rglob("*.h5")), FOLDER / "version1.h5")


def main() -> None:
    for name, options in {"plain": {}, "packed": {"chunks": (2,), "compression": "gzip"}}.items():
        with h5py.File(FOLDER / f"{name}.h5", "w") as shard:
            for column, values in COLUMNS.items():
                shard.create_dataset(column, data=values, **options)
    with h5py.File(FOLDER / "questions.h5", "w") as shard:
        shard.update(QUESTIONS)
    if not (FOLDER / "version1.h5").exists():
        prepare_version1(Path(sys.argv[1]).resolve())


if __name__ == "__main__":
    main()
