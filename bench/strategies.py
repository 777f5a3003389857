"""Times GPT-2 124M under each way of saving memory, and in reproducible mode, on CPU ranks.

Each is a ratio to the plain run of the same round, beside its planned and its resident memory.
"""

import argparse
import tempfile
from pathlib import Path

from recipes import runs
from recipes.workloads import GPT2

STRATEGIES = {
    "ZeRO 1": ["memory.zero=1"],
    "ZeRO 0": ["memory.zero=0"],
    "ZeRO 2": ["memory.zero=2"],
    "ZeRO 3": ["memory.zero=3"],
    "ZeRO 3, recomputed": ["memory.zero=3", "memory.recompute=block"],
    "ZeRO 1, reproducible": ["memory.zero=1", "parallel.reproducible=true"],
}
ROWS, LENGTH = 4, 256  # on each rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, default=runs.PROGRAM)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--steps", type=int, default=2, help="timed steps a run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", help="part of a strategy's name")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()
    program, ranks = arguments.program, arguments.ranks
    common = ["device=cpu", f"batch.micro_tokens={ROWS * LENGTH}", *arguments.overrides]
    baseline = next(iter(STRATEGIES))
    results: dict[str, list[runs.Result]] = {
        name: [] for name in STRATEGIES if name == baseline or arguments.only in name
    }

    with tempfile.TemporaryDirectory() as folder:
        text = Path(folder) / "text.txt"
        runs.write_text(text, (runs.WARM_UP_STEPS + arguments.steps) * ranks * ROWS * LENGTH)
        deck = runs.make_deck(GPT2, text, ranks * ROWS, LENGTH)
        for _ in range(arguments.repeats):
            for name, repeats in results.items():
                repeats.append(runs.train(program, deck, *common, *STRATEGIES[name], ranks=ranks))

    print(f"{'':22}{'time of a step':24}{'planned GB':>10}{'resident GB':>13}")
    for name, repeats in results.items():
        planned = runs.planned_bytes(program, deck, *common, *STRATEGIES[name], ranks=ranks)
        resident = max(result.resident_bytes for result in repeats)
        time = runs.time_ratio(repeats, results[baseline])
        print(f"{name:22}{time:24}{planned / 1e9:10.3f}{resident / 1e9:13.3f}")


if __name__ == "__main__":
    main()
