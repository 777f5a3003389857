"""Lockstep's own speed on one GPU, from random weights. It needs only Python's own library.

    python3 bench/speed.py --model llama --output llama

One run is profiled for a few steps, and then timed without the profile. A Llama that does not fit
the card or the disk gets half the layers and half the batch, until it does.
"""

import argparse
import shutil
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytorch.contenders import Lockstep
from pytorch.settings import Settings
from recipes import runs
from recipes.families import FAMILIES
from recipes.workloads import WORKLOADS, Workload, as_toy

MODELS = {"gpt2": WORKLOADS["gpt2"], "llama": FAMILIES["llama-1b"]}
TIMED_STEPS = {"gpt2": 20, "llama": 6}
PROFILED_STEPS = 2
# After the profile, more steps warm up: it is then that graphs are captured.
UNTIMED_STEPS = runs.WARM_UP_STEPS + PROFILED_STEPS + runs.WARM_UP_STEPS
# A run asks for the room for a checkpoint and an export, though this one ends before them.
DISK_BYTES_PER_PARAMETER = 16


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--program", type=Path, default=runs.PROGRAM)
    add("--model", choices=list(MODELS), default="gpt2")
    add("--output", type=Path, required=True, help="a new folder, for the log and the profile")
    add("--seconds", type=float, default=600, help="after which the steps so far must do")
    add("--toy", action="store_true", help="only check that the script works")
    return parser.parse_args()


def halved(workload: Workload) -> Workload | None:
    layers = workload.config.get("num_hidden_layers", 1) // 2
    if layers == 0:
        return None
    return replace(
        workload,
        title=f"Llama 1B cut to {layers} layers",
        config=workload.config | {"num_hidden_layers": layers},
        batch={"cuda": max(workload.batch["cuda"] // 2, 1)},
    )


def fit(program: Path, workload: Workload, folder: Path) -> Settings:
    """Leaves the deck in the folder."""
    batch = workload.batch["cuda"]
    deck = runs.make_deck(workload.config, folder / "train.txt", batch, workload.max_length)
    deck |= {"device": "cuda", "train": {"profile": True, "profile_steps": PROFILED_STEPS}}
    plan = runs.plan(program, runs.write_deck(deck, folder))
    has_room = DISK_BYTES_PER_PARAMETER * plan["parameters"] < shutil.disk_usage(folder).free
    if not (plan["fits"] and has_room) and (smaller := halved(workload)):
        return fit(program, smaller, folder)
    return Settings(workload, "cuda", plan["precision"], 1, batch, dropout=0, folder=folder)


def train(
    program: Path, settings: Settings, steps: int, deadline: float
) -> tuple[list, dict[str, Any]]:
    """The records of the steps that end by the deadline, and the profile."""
    # One step more, so that the run is ended before it saves anything.
    runs.write_text(
        settings.folder / "train.txt", (steps + 1) * settings.batch * settings.workload.max_length
    )
    run = Lockstep(
        program, settings, [str(settings.folder / "deck.yaml")], deadline - time.monotonic()
    )
    try:
        run.wait_for_step(steps)
    except RuntimeError:
        if run.process.poll() is not None or len(run.records) <= UNTIMED_STEPS:
            raise
    finally:
        run.close()
    return run.records[:steps], run.profile()


def describe(settings: Settings, records: list[dict[str, Any]], peak: float | None) -> str:
    # A step that overflowed has no update, and would flatter the time.
    timed = [record for record in records[UNTIMED_STEPS:] if not record["skipped"]]
    if not timed:
        raise RuntimeError("every timed step overflowed")
    tokens, flops = (
        statistics.median(record[key] / record["seconds"] for record in timed)
        for key in ("tokens", "flops")
    )
    workload = settings.workload
    share = f"MFU {flops / peak:.1%}" if peak else "no known peak"
    return (
        f"{tokens:.0f} tokens/s, {flops / 1e12:.3g} TFLOP/s, {share}\n"
        f"{workload.title}, {settings.batch} x {workload.max_length}, {settings.precision}; "
        f"the median of {len(timed)} steps, to a loss of {timed[-1]['loss']:.2f}"
    )


def main() -> None:
    arguments = parse_arguments()
    deadline = time.monotonic() + arguments.seconds
    workload = MODELS[arguments.model]
    steps = UNTIMED_STEPS + (2 if arguments.toy else TIMED_STEPS[arguments.model])
    folder = arguments.output.resolve()
    try:
        folder.mkdir(parents=True)
        settings = fit(arguments.program, as_toy(workload) if arguments.toy else workload, folder)
        records, profile = train(arguments.program, settings, steps, deadline)
        print(describe(settings, records, profile["peak_flops"]))
    except (RuntimeError, OSError) as error:
        cause = str(error).rpartition("error: ")[2]
        sys.exit(f"error: {' '.join(cause.split())}")


if __name__ == "__main__":
    main()
