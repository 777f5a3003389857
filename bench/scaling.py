"""Sweeps rank counts, and writes a table and a plot of strong and weak scaling.

Weak scaling keeps each rank's batch. Strong scaling keeps the whole batch of the largest run.
Without a deck it trains GPT-2 124M on made-up text. jobs/slurm-scaling.sh runs it as a Slurm job.

    python3 bench/scaling.py --ranks 1,2 device=cpu parallel.threads=1
    python3 bench/scaling.py --ranks 1,2,4,8 --batch 32 --length 1024 device=cuda
    python3 bench/scaling.py --ranks 4,8,16 --launcher 'mpirun --hostfile hosts -n {ranks} \\
        --bind-to none' --deck inputs/gpt2-762m.yaml data.train=shards
"""

import argparse
import csv
import shlex
import shutil
import statistics
import sys
from dataclasses import astuple, dataclass, fields
from pathlib import Path

from recipes import runs
from recipes.workloads import GPT2


@dataclass
class Row:
    scaling: str
    ranks: int
    batch: int
    seconds: float  # of a step
    tokens_per_second: float
    efficiency: float  # tokens a second on each rank, against the fewest ranks in the same round
    least: float
    most: float


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--program", type=Path, default=runs.PROGRAM)
    add("--ranks", type=lambda text: sorted(map(int, text.split(","))), default=[1, 2])
    add("--only", choices=["strong", "weak"])
    add("--launcher", default="mpirun -n {ranks} --bind-to none", help="it may use {nodes} too")
    add("--ranks-per-node", type=int, default=1, help="from which {nodes} follows")
    add("--deck", help="in place of GPT-2 124M")
    add("--batch", type=int, default=4, help="examples on each rank, in weak scaling")
    add("--length", type=int, default=256, help="tokens in an example, without a deck")
    add("--steps", type=int, default=3, help="timed steps a run")
    add("--repeats", type=int, default=1)
    add("--output", type=Path, default=Path("runs/scaling"), help="all nodes must share it")
    add("overrides", nargs="*", metavar="key=value")
    return parser.parse_args()


def write_own_deck(options: argparse.Namespace) -> str:
    text = options.output / "text.txt"
    steps = runs.WARM_UP_STEPS + options.steps
    runs.write_text(text, steps * options.ranks[-1] * options.batch * options.length)
    return runs.write_deck(
        runs.make_deck(GPT2, text, options.batch, options.length), options.output
    )


def time_run(options: argparse.Namespace, deck: str, ranks: int, batch: int) -> runs.Result:
    run = options.output / "run"
    launcher = options.launcher.format(ranks=ranks, nodes=-(-ranks // options.ranks_per_node))
    settings = [f"batch.size={batch}", f"train.steps={runs.WARM_UP_STEPS + options.steps}"]
    settings += ["data.valid=null", "train.patience=null", "train.keep_best=false", f"output={run}"]
    command = [*shlex.split(launcher), str(options.program), "train", deck, *options.overrides]
    run.mkdir()  # never a folder that is somebody's
    try:
        result = runs.measure([*command, *settings], run / "metrics.jsonl")
    finally:
        shutil.rmtree(run)
    print(f"{ranks} ranks, batch {batch}: {result.seconds:.4f} s a step", file=sys.stderr)
    return result


def sweep(options: argparse.Namespace, deck: str) -> list[Row]:
    jobs = {
        "strong": [(ranks, options.ranks[-1] * options.batch) for ranks in options.ranks],
        "weak": [(ranks, ranks * options.batch) for ranks in options.ranks],
    }
    jobs = {name: each for name, each in jobs.items() if options.only in (None, name)}
    distinct = sorted({job for each in jobs.values() for job in each})
    rounds = [
        {job: time_run(options, deck, *job) for job in distinct} for _ in range(options.repeats)
    ]

    rows = []
    for name, each in jobs.items():
        fewest = each[0]
        for job in each:
            shares = [
                (results[job].tokens_per_second / job[0])
                / (results[fewest].tokens_per_second / fewest[0])
                for results in rounds
            ]
            seconds = statistics.median(results[job].seconds for results in rounds)
            rate = statistics.median(results[job].tokens_per_second for results in rounds)
            rows.append(
                Row(name, *job, seconds, rate, statistics.median(shares), min(shares), max(shares))
            )
    return rows


def as_table(rows: list[Row]) -> str:
    lines = ["| Scaling | Ranks | Batch | Step, ms | Tokens/s | Efficiency |", "|---" * 6 + "|"]
    lines += [
        f"| {row.scaling} | {row.ranks} | {row.batch} | {1e3 * row.seconds:.1f} "
        f"| {row.tokens_per_second:.0f} "
        f"| {row.efficiency:.0%} ({row.least:.0%} to {row.most:.0%}) |"
        for row in rows
    ]
    return "\n".join(lines) + "\n"


def plot(rows: list[Row], path: Path) -> None:
    from matplotlib.figure import Figure  # last, so that the table never depends on it

    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name in dict.fromkeys(row.scaling for row in rows):
        own = [row for row in rows if row.scaling == name]
        ranks = [row.ranks for row in own]
        axes.plot(ranks, [100 * row.efficiency for row in own], "o-", label=f"{name} scaling")
        least, most = [100 * row.least for row in own], [100 * row.most for row in own]
        axes.fill_between(ranks, least, most, alpha=0.2)
    axes.axhline(100, color="grey", linestyle=":")
    axes.set_xscale("log", base=2)
    axes.set_xticks(ranks, list(map(str, ranks)))
    axes.set(xlabel="ranks", ylabel="efficiency, %", ylim=(0, 1.1 * axes.get_ylim()[1]))
    axes.legend(loc="lower left")
    figure.savefig(path)


def main() -> None:
    options = parse_arguments()
    options.output = options.output.resolve()
    if (options.output / "run").exists():
        sys.exit(f"{options.output / 'run'} is in the way: remove it, or choose another --output")
    options.output.mkdir(parents=True, exist_ok=True)
    rows = sweep(options, options.deck or write_own_deck(options))
    print(as_table(rows), end="")
    (options.output / "scaling.md").write_text(as_table(rows))
    with (options.output / "scaling.csv").open("w", newline="") as table:
        csv.writer(table).writerows([[each.name for each in fields(Row)], *map(astuple, rows)])
    try:
        plot(rows, options.output / "scaling.svg")
    except ModuleNotFoundError as error:
        sys.exit(f"the table is in {options.output}, but the plot needs {error.name}")
    print(f"wrote scaling.md, scaling.csv and scaling.svg in {options.output}", file=sys.stderr)


if __name__ == "__main__":
    main()
