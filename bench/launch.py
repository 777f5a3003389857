"""Times GPT-2 124M from the launch of `lockstep train` to the start of its first step.

python3 bench/launch.py                                    # a new model
python3 bench/launch.py model.from=openai-community/gpt2   # once it has been fetched
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from recipes import runs
from recipes.workloads import GPT2

ROWS, LENGTH = 4, 256


def time_launch(program: Path, overrides: list[str], folder: Path) -> tuple[float, float]:
    """The seconds before the first step, and those in it."""
    runs.write_text(folder / "text.txt", 100 * ROWS * LENGTH)
    deck = runs.write_deck(runs.make_deck(GPT2, folder / "text.txt", ROWS, LENGTH), folder)
    metrics, log = folder / "run" / "metrics.jsonl", folder / "log"
    start = time.perf_counter()
    with log.open("w") as errors:
        process = subprocess.Popen(
            [program, "train", "--ranks", "1", deck, *overrides], stderr=errors
        )
    try:
        while not (metrics.exists() and "\n" in metrics.read_text()):
            if process.poll() is not None:
                sys.exit(log.read_text())
            time.sleep(0.01)
        step = json.loads(metrics.read_text().splitlines()[0])["seconds"]
        return time.perf_counter() - start - step, step
    finally:
        process.kill()
        process.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, default=runs.PROGRAM)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    options = parser.parse_args()
    rounds = []
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as folder:
            rounds.append(time_launch(options.program, options.overrides, Path(folder)))
    before, step = zip(*rounds, strict=True)
    print(
        f"{statistics.median(before):.2f} s ({min(before):.2f} to {max(before):.2f}) "
        f"from the launch to the first step, which then takes {statistics.median(step):.2f} s"
    )


if __name__ == "__main__":
    main()
