"""Records what a release stores: its digests, and runs that it stopped part-way.

    PYTHONPATH=tests python3 tests/released/make_runs.py --program RELEASED

The fixtures are from commit 6ea85e8. What exists is left alone, so this only adds new cases: if a
test fails, users' runs would fail too, and it is the program that has to change.
"""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

from harness import Program
from released import cases
from released.cases import FIXTURES


def make_base_model(program, family):
    settings = cases.training("causal_lm", family, "text.txt")
    program("train", cases.write_deck(program.folder, family, settings), f"output=base-{family}")
    for folder in (FIXTURES, program.folder):
        shutil.copytree(program.folder / f"base-{family}" / "model", folder / "models" / family)


def make_run(program, name):
    for _ in range(cases.STEPS_BEFORE_STOP):
        cases.train_run(program, name, "train.time_limit=1e-6", expect=75)
    output = program.folder / "runs" / name
    # These name the machine, and resuming does not read them.
    about_machine = shutil.ignore_patterns("tensorboard", "ranks.jsonl")
    shutil.copytree(output, FIXTURES / "runs" / name, ignore=about_machine)
    cases.train_run(program, name)
    return cases.records_of(output)


def add_missing(program, file, names, make):
    path = FIXTURES / f"{file}.json"
    known = cases.recorded(file) if path.exists() else {}
    known |= {name: make(program, name) for name in names if name not in known}
    path.write_text(json.dumps(known, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, required=True)
    path = parser.parse_args().program.resolve()
    (FIXTURES / "models").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        program = Program(path, Path(folder))
        cases.copy_inputs(program.folder)
        for family in ("gpt2", "qwen2"):
            if not (FIXTURES / "models" / family).exists():
                make_base_model(program, family)
        add_missing(program, "digests", cases.PREPARATIONS, cases.prepare)
        add_missing(program, "finished", cases.RUNS, make_run)


if __name__ == "__main__":
    main()
