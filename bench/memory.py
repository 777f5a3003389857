"""Resident memory on the CPU: against the plan, and as the rows or the corpus grow tenfold."""

import argparse
import tempfile
from pathlib import Path

from recipes import runs
from recipes.workloads import GPT2

NARROW = {"vocab_size": 257, "n_positions": 5120, "n_embd": 128, "n_layer": 4, "n_head": 2}
# Each case: config, rows in a batch, their length, and tokens in the corpus.
CASES = {
    "GPT-2 124M, 4 x 256": (GPT2, 4, 256, 10**5),
    "narrow, 4 x 512": (NARROW, 4, 512, 4 * 10**7),
    "  ten times the length": (NARROW, 4, 5120, 4 * 10**7),
    "  ten times the corpus": (NARROW, 4, 512, 4 * 10**8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=runs.PROGRAM)
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    arguments = parser.parse_args()

    print(f"{'':24}{'planned MB':>11}{'resident MB':>13}")
    with tempfile.TemporaryDirectory() as folder:
        for name, (config, batch, length, tokens) in CASES.items():
            text = Path(folder) / f"{tokens}.txt"
            if not text.exists():
                runs.write_text(text, tokens)
            deck = runs.make_deck(config, text, batch, length)
            settings = [
                "device=cpu",
                "data.shuffle=true",
                f"batch.micro_tokens={batch * length}",
                f"train.steps={runs.WARM_UP_STEPS + 1}",
                *arguments.overrides,
            ]
            planned = runs.planned_bytes(arguments.program, deck, *settings)
            resident = runs.train(arguments.program, deck, *settings).resident_bytes
            print(f"{name:24}{planned / 1e6:11.0f}{resident / 1e6:13.0f}", flush=True)


if __name__ == "__main__":
    main()
