"""Runs one job in Lockstep and in a careful PyTorch script, and prints a Markdown row for each.

Both take the same pretrained model, files and recipe. Times are of the steps and of answering the
validation file, without loading; memory is the process's peak.

    python3 bench/jobs.py classification google-bert/bert-base-uncased train.csv dev.csv --lr 3e-5
    python3 bench/jobs.py causal_lm MODEL train.jsonl dev.jsonl --steps 8 --no-predict
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from recipes import runs

METRICS = {
    "classification": "accuracy",
    "tagging": "f1",
    "seq2seq": "rouge1",
    "preference": "margin",
    "causal_lm": "loss",
}


def measure(*command: object) -> tuple[str, float, float]:
    """Its output, its seconds and its peak in GB."""
    start = time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        for file in (output, log):
            file.seek(0)
        if status != 0:
            sys.exit(log.read())
        return output.read(), seconds, usage.ru_maxrss / 1e6


def run_lockstep(job: argparse.Namespace, folder: Path) -> dict[str, float]:
    deck: dict[str, Any] = {
        "task": job.task,
        "model": {"from": job.model},
        "data": {"train": job.train, "valid": job.valid, "max_length": job.length},
        "batch": {"size": job.batch},
        "optimizer": {"lr": job.lr},
        "schedule": {"warmup_fraction": 0.1},
        "train": {"steps": job.steps} if job.steps else {"epochs": job.epochs},
        "device": "cpu",
        "precision": "fp32",
        "output": str(folder / "run"),
    }
    if job.task == "seq2seq":
        deck["seq2seq"] = {"prefix": job.prefix, "target_length": job.new_tokens}
        deck["predict"] = {"beams": job.beams, "max_tokens": job.new_tokens}
    elif job.task in ("preference", "causal_lm"):
        deck["predict"] = {"max_tokens": job.new_tokens}
    (folder / "deck.yaml").write_text(json.dumps(deck))
    _, _, peak = measure(job.program, "train", "--ranks", 1, folder / "deck.yaml", *job.overrides)
    records = list(map(json.loads, (folder / "run" / "metrics.jsonl").read_text().splitlines()))
    steps = [record for record in records if record["event"] == "step"]
    seconds = sum(step["seconds"] for step in steps)
    if scores := [file.stat().st_mtime for file in (folder / "run").glob("baselines/*")]:
        seconds += min(scores) - (folder / "run" / "deck.yaml").stat().st_mtime  # of data.train
    result = {"metric": records[-1][METRICS[job.task]], "train": seconds, "train_peak": peak}
    if job.predict:
        command = [job.program, "predict", folder / "run" / "model"]
        brief = ["predict.max_tokens=1"] if "predict" in deck else []
        _, least, _ = measure(*command, "--prompt", "a", *brief)
        _, whole, peak = measure(*command, "--input", job.valid)
        result |= {"predict": whole - least, "predict_peak": peak}
    return result


def run_pytorch(job: argparse.Namespace, folder: Path) -> dict[str, float]:
    settings = json.dumps(vars(job) | {"output": folder / "pytorch"}, default=str)
    script = Path(__file__).parent / "pytorch" / "scripts.py"
    result: dict[str, float] = {}
    for phase in ["train", "predict"][: 1 + job.predict]:
        output, _, peak = measure(sys.executable, script, phase, settings)
        result |= json.loads(output.splitlines()[-1]) | {f"{phase}_peak": peak}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("task", choices=METRICS)
    for name in ("model", "train", "valid"):
        add(name)
    for name, default in {"batch": 32, "length": 128, "epochs": 1, "steps": 0}.items():
        add(f"--{name}", type=int, default=default)
    add("--lr", type=float, default=5e-5)
    add("--prefix", default="")
    add("--beams", type=int, default=1)
    add("--new-tokens", type=int, default=32)
    add("--no-predict", dest="predict", action="store_false")
    add("--alone", action="store_true", help="leave PyTorch out")
    add("--program", type=Path, default=runs.PROGRAM)
    add("--set", dest="overrides", action="append", default=[], help="key=value, for Lockstep")
    job = parser.parse_args()

    print(f"| | {METRICS[job.task]} | Training, s | GB | Predicting, s | GB |\n{'|---' * 6}|")
    contenders = {"Lockstep": run_lockstep, "PyTorch": run_pytorch}
    for name, contender in list(contenders.items())[: 1 if job.alone else 2]:
        with tempfile.TemporaryDirectory() as folder:
            result = contender(job, Path(folder))
        keys = ["train", "train_peak", "predict", "predict_peak"]
        figures = [f"{result[key]:.2f}" if key in result else "" for key in keys]
        print(f"| {name} | {result['metric']:.4f} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
