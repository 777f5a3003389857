"""The benchmarks at toy sizes: that they run, and compare like with like. No time is checked."""

import csv
import json
import os
import re
import subprocess
import sys

import pytest
from harness import MPI_ENVIRONMENT, ROOT, tiny_deck


def script(name, build, *words, expect=0):
    command = [sys.executable, ROOT / "bench" / name, "--program", build / "lockstep", *words]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=900, env=os.environ | MPI_ENVIRONMENT
    )
    assert result.returncode == expect, result.stdout + result.stderr
    return result.stdout


def last_losses(table):
    return [float(loss) for loss in re.findall(r"^\w+ .* (\d+\.\d{4})  ", table, re.MULTILINE)]


def test_pytorch_trains_the_same_model_on_the_same_batches(build, tmp_path):
    options = ["--toy", "--precision=fp32", "--contenders=eager", "--repeats=2"]
    options += [f"--cache={tmp_path}"]
    tables = script("compare.py", build, *options).strip().split("\n\n")
    assert len(tables) == 8
    for table in tables:
        ours, theirs = last_losses(table)
        assert ours == pytest.approx(theirs, abs=2e-4), table


def test_scaling_writes_a_table_and_a_plot(build, tmp_path):
    deck, *settings = tiny_deck()
    launcher = "mpirun -n {ranks} --oversubscribe --bind-to none"
    options = ["--launcher", launcher, "--deck", deck, "--batch=2", "--output", tmp_path]
    script("scaling.py", build, *options, *settings, "parallel.threads=1")
    rows = list(csv.DictReader((tmp_path / "scaling.csv").read_text().splitlines()))
    jobs = [(row["scaling"], int(row["ranks"]), int(row["batch"])) for row in rows]
    assert jobs == [("strong", 1, 4), ("strong", 2, 4), ("weak", 1, 2), ("weak", 2, 4)]
    assert "weak scaling" in (tmp_path / "scaling.svg").read_text()


# A step takes half a second for each rank, and a second for each example on a rank.
STAND_IN = """#!/usr/bin/env python3
import json, os, sys
deck = dict(word.split("=") for word in sys.argv[3:])
batch = int(deck["batch.size"])
seconds = 0.5 * int(os.environ["RANKS"]) + batch / int(os.environ["RANKS"])
record = {"event": "step", "skipped": False, "seconds": seconds, "tokens": 10 * batch}
with open(deck["output"] + "/metrics.jsonl", "w") as metrics:
    print(json.dumps(record), file=metrics)
"""


def test_scaling_gives_the_efficiencies_of_known_times(tmp_path):
    (tmp_path / "lockstep").write_text(STAND_IN)
    (tmp_path / "lockstep").chmod(0o755)
    options = ["--launcher=env RANKS={ranks}", "--deck=none", "--ranks=1,4", "--batch=2"]
    script("scaling.py", tmp_path, *options, "--output", tmp_path)
    rows = list(csv.DictReader((tmp_path / "scaling.csv").read_text().splitlines()))
    assert [float(row["seconds"]) for row in rows] == [8.5, 4, 2.5, 4]
    assert [float(row["efficiency"]) for row in rows] == pytest.approx([1, 8.5 / 16, 1, 2.5 / 4])


def test_files_are_timed_against_ceilings(build, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text(("x" * 99 + "\n") * 80_000)  # 8 MB
    command = [build / "bench" / "files_bench", "--toy", text, "bytes", "--benchmark_format=json"]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | MPI_ENVIRONMENT)
    results = json.loads(output)["benchmarks"]
    assert len(results) == 5
    for each in results:
        assert each["percent_of_ceiling"] == pytest.approx(
            100 * each["MB/s"] / each["ceiling_MB/s"]
        )
    # Google Benchmark has a clock of its own, which starts after ours and stops before it.
    [tokenize] = [each for each in results if each["name"].startswith("tokenize")]
    by_its_clock = 8 / (tokenize["real_time"] / 1000)
    assert 0.2 * by_its_clock < tokenize["MB/s"] <= 1.001 * by_its_clock
    assert list(tmp_path.iterdir()) == [text]
