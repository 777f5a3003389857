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


@pytest.mark.parametrize(
    "workloads",
    ["gpt2,fid", pytest.param("xlm-r,dialogue,extractive,xlnet,chat,lora", marks=pytest.mark.slow)],
)
def test_pytorch_trains_the_same_model_on_the_same_batches(build, tmp_path, workloads):
    options = ["--toy", "--precision=fp32", "--contenders=eager", "--repeats=2"]
    options += [f"--workloads={workloads}", f"--cache={tmp_path}"]
    tables = script("compare.py", build, *options).strip().split("\n\n")
    assert len(tables) == len(workloads.split(","))
    for table in tables:
        ours, theirs = last_losses(table)
        # Each draws its own adapters.
        assert ours == pytest.approx(theirs, abs=0.01 if "LoRA" in table else 2e-4), table


def test_scaling_writes_a_table_and_a_plot(build, tmp_path):
    deck, *settings = tiny_deck()
    launcher = "mpirun -n {ranks} --oversubscribe --bind-to none"
    options = ["--launcher", launcher, "--deck", deck, "--batch=2", "--output", tmp_path]
    script("scaling.py", build, *options, *settings, "parallel.threads=1")
    rows = list(csv.DictReader((tmp_path / "scaling.csv").read_text().splitlines()))
    jobs = [(row["scaling"], int(row["ranks"]), int(row["batch"])) for row in rows]
    assert jobs == [("strong", 1, 4), ("strong", 2, 4), ("weak", 1, 2), ("weak", 2, 4)]
    one, two = (float(row["tokens_per_second"]) for row in rows[2:])
    assert float(rows[3]["efficiency"]) == pytest.approx(two / (2 * one))
    assert "weak scaling" in (tmp_path / "scaling.svg").read_text()


def test_files_are_timed_against_ceilings(build, tmp_path):
    command = [
        build / "bench" / "files_bench",
        "--toy",
        __file__,
        "bytes",
        "--benchmark_format=json",
    ]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | MPI_ENVIRONMENT)
    results = json.loads(output)["benchmarks"]
    assert len(results) == 5
    for each in results:
        assert each["percent_of_ceiling"] == pytest.approx(
            100 * each["MB/s"] / each["ceiling_MB/s"]
        )
    assert not list(tmp_path.iterdir())
