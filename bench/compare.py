"""Times each workload in Lockstep and in PyTorch, on the same model, batches and cores.

Every contender starts once, warms up, and then they take turns at the same steps. It needs no
network: the models are random ones of the real shapes. docs/developers/benchmarks.md
has the method.

    python3 bench/compare.py
    python3 bench/compare.py --workloads gpt2,xlm-r --contenders careful --repeats 2
    python3 bench/compare.py --device cuda --output profiles
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pytorch import contenders
from pytorch.comparison import Comparison
from pytorch.settings import MODES
from recipes import runs
from recipes.families import FAMILIES
from recipes.workloads import WORKLOADS

DEFAULTS = {
    "cpu": {
        "warm_up": 2,
        "steps": 1,
        "contenders": ["eager", "compiled", "careful", "careful-compiled"],
    },
    "cuda": {
        "warm_up": 5,
        "steps": 8,
        "contenders": ["eager", "compiled", "careful-compiled", "plain-compiled"],
    },
}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "lockstep" / "bench"


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(choices):
            raise argparse.ArgumentTypeError(f"{unknown.pop()} is none of {', '.join(choices)}")
        return text.split(",")

    return names


def core_list(text: str) -> set[int]:
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",")]
    return {core for ends in ranges for core in range(ends[0], ends[-1] + 1)}


def make_parser(description: str) -> argparse.ArgumentParser:
    """With the options that commands.py has too."""
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    add = parser.add_argument
    add("--program", type=Path, default=runs.PROGRAM)
    add("--release", type=Path, help="another lockstep program, as a contender in training")
    add("--device", choices=list(DEFAULTS), default="cpu")
    add("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto")
    add("--contenders", type=some_of(MODES), help=",".join(MODES))
    add("--cores", type=core_list, help="such as 0-1; by default all that this process may use")
    add("--repeats", type=int, default=3, help="measurements of each contender")
    add("--steps", type=int, help="in a measurement: 1, or 8 on a GPU")
    add("--warm-up", type=int, help="steps before the first measurement: 2, or 5 on a GPU")
    add("--batch", type=int, help="examples in a step, in place of each workload's own")
    add("--length", type=int, help="of the rows of gpt2: 256, or 1024 on a GPU")
    add("--dropout", type=float, default=0, help="with it, the losses differ by chance")
    add("--shards", action="append", default=[], metavar="WORKLOAD=PATH", help="real data")
    add("--patience", type=float, default=900, help="seconds for a warm-up or a measurement")
    add("--cache", type=Path, default=CACHE, help="where the random models are kept")
    add("--output", type=Path, help="a folder that keeps Lockstep's decks, logs and profiles")
    add("--toy", action="store_true", help="tiny models, to check that all of this works")
    add("--rival-device", choices=list(DEFAULTS), help="where PyTorch runs, if not on --device")
    add("overrides", nargs="*", metavar="key=value", help="for Lockstep's decks")
    return parser


def parse_with(parser: argparse.ArgumentParser, words: list[str]) -> argparse.Namespace:
    options = parser.parse_args(words)
    for name, value in DEFAULTS[options.device].items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    shards, options.shards = options.shards, {}
    for name, _, path in (each.partition("=") for each in shards):
        if name not in WORKLOADS or not path or not Path(path).exists():
            parser.error(f"--shards {name}={path}: it must name a workload, and a file or folder")
        options.shards.setdefault(name, []).append(Path(path))
    return options


def parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = make_parser(__doc__)
    known = WORKLOADS | FAMILIES
    parser.add_argument(
        "--workloads", type=some_of(known), default=list(WORKLOADS), help=",".join(known)
    )
    return parse_with(parser, words)


def set_up(options: argparse.Namespace) -> int:
    """Gives the number of cores that the contenders will have."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that no contender is left behind
    if options.cores:
        os.sched_setaffinity(0, options.cores)
    if options.device == "cpu":
        contenders.import_once(not all(MODES[name].plain for name in options.contenders))
    return len(os.sched_getaffinity(0))


def compare(options: argparse.Namespace) -> int:
    """Prints each workload's rows as soon as they are known. Gives 1 if a contender failed."""
    cores = set_up(options)
    if options.device == "cuda":
        threads = max(2 * cores // len(options.workloads), 1)
        os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", str(min(threads, cores)))

    with contextlib.ExitStack() as stack:
        folder = options.output or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        comparisons = [Comparison(name, options, folder.resolve()) for name in options.workloads]
        for comparison in comparisons:
            stack.callback(comparison.close)
        with ThreadPoolExecutor(cores) as pool:
            list(pool.map(Comparison.prepare, comparisons))
        # Compiling takes longer than all the rest, and beside a GPU the cores are free for it.
        if options.device == "cuda":
            for comparison in comparisons:
                comparison.start_baselines()
                comparison.begin_warming(only_compiled=True)
            for comparison in comparisons:
                comparison.finish_warming()
        for comparison in comparisons:
            comparison.run()
            comparison.close()
            print(comparison.report(), flush=True)
    return int(any(comparison.failures for comparison in comparisons))


if __name__ == "__main__":
    sys.exit(compare(parse_arguments(sys.argv[1:])))
