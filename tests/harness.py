"""Runs the built programs as a user would, and reads what they leave."""

import hashlib
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# A two-layer GPT-2, ragged shards, a deck for them, and what PyTorch makes of it all.
TINY = ROOT / "tests" / "parity" / "tiny"

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",  # mpirun lingers after a failure otherwise
    "OMP_WAIT_POLICY": "passive",
    "ASAN_OPTIONS": "detect_leaks=0",  # Open MPI frees little at its end
}


def mpirun(ranks, *options):
    return ["mpirun", "-n", str(ranks), "--bind-to", "none", *options]


def tiny_deck():
    """The arguments that train the tiny model for eight steps, from any folder."""
    return [
        str(TINY / "deck.yaml"),
        f"data.train={TINY / 'train.h5'}",
        f"data.valid={TINY / 'valid.h5'}",
        # Last, since a list's key that is repeated at once adds to the list.
        f"model.from={TINY / 'model'}",
    ]


def mesh(tensor=1, context=1, pipeline=1):
    return [
        f"parallel.tensor={tensor}",
        f"parallel.context={context}",
        f"parallel.pipeline={pipeline}",
    ]


def slow(*values, **options):
    """A test's parameters, for a case that repeats a quick one."""
    import pytest  # the acceptance job's scripts use this module without it

    return pytest.param(*values, **options, marks=pytest.mark.slow)


def read_records(output, event):
    lines = (Path(output) / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["event"] == event]


def weights_digest(output):
    return hashlib.sha256((Path(output) / "model" / "model.safetensors").read_bytes()).hexdigest()


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@dataclass
class Run:
    output: Path
    stderr: str

    @property
    def steps(self):
        return read_records(self.output, "step")

    @property
    def evals(self):
        return read_records(self.output, "eval")

    @property
    def digest(self):
        return weights_digest(self.output)

    def column(self, key):
        return [record[key] for record in self.steps]


@dataclass
class Program:
    path: Path
    folder: Path  # the working directory
    runs: int = 0
    env: dict = field(default_factory=dict)  # for every call

    def __call__(self, *arguments, ranks=None, expect=0, env=None, stdin=None, timeout=600):
        """Runs it, under mpirun if `ranks` is given. `expect` is the exit code; None for any."""
        launcher = mpirun(ranks, "--oversubscribe") if ranks else []
        command = [*launcher, str(self.path), *map(str, arguments)]
        result = subprocess.run(
            command,
            cwd=self.folder,
            env={**os.environ, **MPI_ENVIRONMENT, **self.env, **(env or {})},
            input=stdin or "",
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )
        assert expect in (None, result.returncode), (
            f"{' '.join(command)} gave {result.returncode}:\n{result.stderr}"
        )
        return result

    def train(self, *overrides, deck=None, output=None, **options):
        """Trains the tiny model, or `deck`, into a new folder unless `output` names one."""
        self.runs += 1
        output = self.folder / (output or f"{self.path.name}-run-{self.runs}")
        result = self("train", *(deck or tiny_deck()), *overrides, f"output={output}", **options)
        return Run(output, result.stderr)
