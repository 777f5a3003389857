"""Trains on two ranks in fp16, with gradients that overflow on only one of them.

It plants no fault in the program, and needs only Python's own library:

    python3 tests/parity/check_overflow.py --program build/release/lockstep device=cuda

One row of `long` has a token that no other has, and here that token's embedding is zero. The
forward pass stays finite, but going back, a norm divides that token's gradient by the root of its
epsilon, 1e-10. Both ranks must skip that row's steps, halve the loss scale, and go on as PyTorch
does without those batches.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from check import LONG, conclude, differences, recorded, train

FIRST_SCALE = 1024  # at which no other row overflows


def clear_embedding(weights, token):
    content = bytearray(weights.read_bytes())
    data = 8 + int.from_bytes(content[:8], "little")
    table = json.loads(content[8:data].decode())["model.embed_tokens.weight"]
    begin, end = table["data_offsets"]
    size = (end - begin) // table["shape"][0]
    row = data + begin + token * size
    content[row : row + size] = bytes(size)
    weights.write_bytes(content)


def faults_of(steps, expected):
    skipped = [step["skipped"] for step in steps]
    if skipped != expected["skipped"]:
        return [f"the steps skipped are {skipped}, and should be {expected['skipped']}"]
    scales = [step["loss_scale"] for step in steps]
    if scales != [FIRST_SCALE / 2 ** sum(skipped[:done]) for done in range(len(steps))]:
        return [f"the loss scales are {scales}, and should halve after each skipped step"]
    return differences([step for step in steps if not step["skipped"]], expected["steps"], "fp16")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()

    expected = recorded(LONG)["overflow"]
    with tempfile.TemporaryDirectory() as folder:
        for file in (LONG / "model").iterdir():
            shutil.copyfile(file, Path(folder) / file.name)
        clear_embedding(Path(folder) / "model.safetensors", expected["token"])
        settings = [f"model.from={folder}", "data.valid=null", "precision=fp16"]
        # The run fails unless the ranks' weights are equal after every step.
        settings += [f"loss_scale.initial={FIRST_SCALE}", "train.check_every=1"]
        steps = train(arguments.program, LONG, 2, [*settings, *arguments.overrides])
    success = "both ranks skip, halve the scale, keep equal weights and follow PyTorch"
    return conclude(faults_of(steps, expected), success)


if __name__ == "__main__":
    sys.exit(main())
