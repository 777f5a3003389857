"""Runs a short recipe of each job on real data, and prints the results for docs/performance.md.

    python3 bench/results.py DATA
    python3 bench/results.py DATA --jobs dailydialog-gpt2,fid-t5 --other-ranks 1,3

It ends with code 1 if a job fails, or if its validation loss does not fall.
"""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from recipes import runs
from recipes.real_jobs import RECIPES, Part, Recipe

ROOT = Path(__file__).resolve().parent.parent
RANKS = 2
COUNTS = {"event", "step", "examples", "targets"}

Metrics = dict[str, Any]


@dataclass
class Job:
    name: str
    recipe: Recipe
    options: argparse.Namespace
    folder: Path
    ours: list[Metrics] = field(default_factory=list)  # before and after
    theirs: list[Metrics] = field(default_factory=list)
    elsewhere: dict[int, Metrics] = field(default_factory=dict)  # by rank count

    def parts(self) -> dict[str, Part]:
        parts = {"train": self.recipe.train, "valid": self.recipe.valid}
        return {split + Path(part.file).suffix: part for split, part in parts.items()}

    def settings(self) -> list[str]:
        files = [f"data.{Path(name).stem}={name}" for name in self.parts()]
        common = ["precision=fp32", "train.eval_first=true", "train.keep_best=false", "output=run"]
        words = [*files, *shlex.split(self.recipe.overrides), *common, *self.options.overrides]
        return list({word.partition("=")[0]: word for word in words}.values())

    def lockstep(self, command: str, ranks: int, *more: str) -> str:
        deck = ROOT / "inputs" / f"{self.recipe.deck}.yaml"
        words = [
            self.options.program,
            command,
            deck,
            "--ranks",
            str(ranks),
            *self.settings(),
            *more,
        ]
        return subprocess.run(
            words, cwd=self.folder, check=True, capture_output=True, text=True
        ).stdout

    def run(self) -> None:
        for name, part in self.parts().items():
            text = (self.options.data / part.file).read_text(encoding="utf-8")
            (self.folder / name).write_text(part.select(text), encoding="utf-8")
        self.lockstep("train", RANKS)
        run = self.folder / "run"
        records = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
        evaluations = [record for record in records if record["event"] == "eval"]
        self.ours = [evaluations[0], evaluations[-1]]

        trained = ["model.from=run/model", "model.config={}", "model.tokenizer=null", "lora=null"]
        for ranks in self.options.other_ranks:
            self.elsewhere[ranks] = json.loads(self.lockstep("eval", ranks, *trained))
        if self.recipe.in_pytorch and not self.options.no_pytorch:
            from pytorch.recipe import repeat  # only here, so that the rest needs no PyTorch

            self.theirs = repeat(run, self.with_new_head())

    def with_new_head(self) -> Path | None:
        """The model with the head that Lockstep drew for it, if its task needs one."""
        if "rouge1" not in self.ours[0]:
            return None
        still = ["train.steps=1", "optimizer.lr=0", "data.valid=null", "output=start"]
        self.lockstep("train", 1, *still)
        return self.folder / "start" / "model"

    def rows(self) -> list[str]:
        rows: list[str] = []
        for metric in (name for name in self.ours[0] if name not in COUNTS):
            columns = [*self.ours, *(self.theirs or [{}, {}]), *self.elsewhere.values()]
            cells = [f"{each[metric]:.6g}" if metric in each else "" for each in columns]
            rows.append(table_row(["" if rows else f"`{self.name}`", metric, *cells]))
        return rows

    def command(self) -> str:
        sources = [
            f"# {name}: {part.description} of {part.file}" for name, part in self.parts().items()
        ]
        start = f"lockstep train inputs/{self.recipe.deck}.yaml --ranks {RANKS}"
        lines = [start]
        for word in map(shlex.quote, self.settings()):
            if len(lines[-1]) + len(word) > 95:
                lines[-1] += " \\"
                lines.append("   ")
            lines[-1] += f" {word}"
        title = f"# {self.name}: {self.ours[0]['examples']} validation examples"
        return "\n".join([title, *sources, *lines])


def table_row(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("data", type=Path, help="a folder with the files that recipes/real_jobs.py names")
    add("overrides", nargs="*", metavar="key=value", help="for every job's deck")
    add("--program", type=lambda path: Path(path).resolve(), default=runs.PROGRAM)
    add("--jobs", type=lambda text: text.split(","), default=list(RECIPES), help=",".join(RECIPES))
    add("--no-pytorch", action="store_true")
    add(
        "--other-ranks",
        type=lambda text: [int(count) for count in text.split(",")],
        default=[],
        help="such as 1,3: evaluate each trained model again on that many",
    )
    options = parser.parse_intermixed_args()
    for name in options.jobs:
        if name not in RECIPES:
            parser.error(f"{name} is none of {', '.join(RECIPES)}")
        for part in RECIPES[name].train, RECIPES[name].valid:
            if not (options.data / part.file).is_file():
                parser.error(f"{name} needs {options.data / part.file}")
    return options


def main() -> int:
    options = parse_arguments()
    headings = ["Job", "Metric", "Before", "After", "PyTorch before", "PyTorch after"]
    headings += [f"After, on {ranks}" for ranks in options.other_ranks]
    print(table_row(headings), table_row(["---"] * len(headings)), sep="\n", flush=True)
    commands, status = [], 0
    for name in options.jobs:
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            job = Job(name, RECIPES[name], options, Path(folder))
            try:
                job.run()
            except subprocess.CalledProcessError as error:
                print(f"{name} failed:\n{error.stderr[-3000:]}", file=sys.stderr)
                status = 1
                continue
        print(*job.rows(), sep="\n", flush=True)
        commands.append(job.command())
        if job.ours[1]["loss"] >= job.ours[0]["loss"]:
            print(f"{name}: its validation loss did not fall", file=sys.stderr)
            status = 1
        print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    print("\n```sh", "\n\n".join(commands), "```", sep="\n")
    return status


if __name__ == "__main__":
    sys.exit(main())
