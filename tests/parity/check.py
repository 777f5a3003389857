"""Trains a small model and compares it with PyTorch's recorded figures.

It needs only Python's own library, so it runs on a cluster node:

    python3 tests/parity/check.py --program build/release/lockstep --ranks 2 device=cuda

The model is `tiny`, a GPT-2, or `long`, a Llama whose heads and rows reach the fast GPU kernels.
"""

import argparse
import json
import math
import subprocess
import sys
import tempfile
from pathlib import Path

TINY = Path(__file__).resolve().parent / "tiny"
LONG = TINY.parent / "long"


def recorded(fixture):
    figures = json.loads((fixture / "expected.json").read_text())
    for name in figures.keys() & {"eval_before", "eval"}:
        figures[name].setdefault("accuracy", None)  # only the live comparisons have it
    return figures


EXPECTED = recorded(TINY)

# Relative, against fp32 PyTorch. bf16 has 8 bits to fp16's 11. The worst losses in fp16, which are
# T5's, are off by 3.5e-4.
TOLERANCES = {
    "fp32": {"loss": 5e-5, "grad_norm": 2.5e-4},
    "fp16": {"loss": 2e-3, "grad_norm": 1e-2},
    "bf16": {"loss": 1e-2, "grad_norm": 5e-2},
}
# The fields of a record that say how Lockstep ran, and not what came of it.
OWN_FIELDS = {"event", "step", "seconds", "tokens", "flops", "loss_scale", "skipped"}
OWN_FIELDS |= {"time", "version", "cut", "expert_imbalance", "expert_loads", "balancing_loss"}


def differences_in(ours, theirs, tolerances):
    for key in sorted(ours.keys() - OWN_FIELDS | theirs.keys()):
        name, found, wanted = key, ours.get(key), theirs.get(key)
        if key == "perplexity" and key not in theirs:
            name, found, wanted = "log perplexity", found and math.log(found), theirs["loss"]
        elif key not in theirs:
            yield f"PyTorch has no {key} to compare with"
        if wanted is None:
            continue
        allowed = tolerances.get(key, tolerances["loss"]) * abs(wanted)
        if found is None or not abs(found - wanted) <= allowed:
            yield f"{name} is {found}, and PyTorch's {wanted}"


def differences(records, expected, precision="fp32"):
    """Where records depart from PyTorch's, as sentences. Metrics have the loss's tolerance.

    Every result must be compared, unless `expected` gives it as None.
    """
    if len(records) != len(expected):
        return [f"{len(records)} records where PyTorch has {len(expected)}"]
    tolerances = {"lr": 1e-12, "targets": 0, "examples": 0, **TOLERANCES[precision]}
    return [
        f"step {ours['step']}: {difference}"
        for ours, theirs in zip(records, expected)  # noqa: B905 (old Pythons on cluster nodes)
        for difference in differences_in(ours, theirs, tolerances)
    ]


def train(program, fixture, ranks, overrides):
    """The records of a run of the deck, which both fixtures share, on this one's files."""
    with tempfile.TemporaryDirectory() as output:
        command = [program.absolute(), "train", TINY / "deck.yaml", f"output={output}"]
        status = subprocess.call([*command, *overrides, "--ranks", str(ranks)], cwd=fixture)
        if status != 0:
            sys.exit(f"the run ended with exit code {status}")
        lines = (Path(output) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def conclude(faults, success):
    print("\n".join(f"error: {fault}" for fault in faults) or success)
    return 1 if faults else 0


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, required=True)
    parser.add_argument("--ranks", default="1")
    parser.add_argument("--model", choices=[TINY.name, LONG.name], default=TINY.name)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    precision = dict(word.split("=", 1) for word in arguments.overrides).get("precision", "fp32")

    fixture = TINY.parent / arguments.model
    records = train(arguments.program, fixture, arguments.ranks, arguments.overrides)
    expected = recorded(fixture)
    faults = differences(records, [*expected["steps"], expected["eval"]], precision)
    return conclude(faults, f"{precision} training matches PyTorch: {TOLERANCES[precision]}")


if __name__ == "__main__":
    sys.exit(main())
