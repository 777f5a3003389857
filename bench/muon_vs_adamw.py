"""Pre-trains one small Llama with Muon and with AdamW, each over a range of learning rates.

    python bench/muon_vs_adamw.py --train train.txt --valid valid.txt --tokenizer bytes

All runs share their first weights and the order of the data. It prints their validation losses.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
OPTIMIZERS = {"adamw": "AdamW", "muon": "Muon"}
RATES = [5e-4, 1e-3, 2e-3, 4e-3, 8e-3, 16e-3]
MODEL = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
}


def make_deck(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "task": "causal_lm",
        "model": {"config": MODEL, "tokenizer": arguments.tokenizer},
        "data": {"train": arguments.train, "valid": arguments.valid},
        "batch": {"size": arguments.batch},
        "optimizer": {"betas": [0.9, 0.95], "weight_decay": 0.1},
        "schedule": {"name": "wsd", "warmup_fraction": 0.1, "decay_fraction": 0.4},
        "train": {"steps": arguments.steps, "eval_every": 0, "save_every": 0},
    }


def validation_loss(command: list[str], output: Path) -> float:
    """Infinite for a run that diverged."""
    result = subprocess.run([*command, f"output={output}"], capture_output=True, text=True)
    if result.returncode == 3 and "not finite" in result.stderr:
        return float("inf")
    if result.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{result.stderr[-3000:]}")
    return float(json.loads((output / "metrics.jsonl").read_text().splitlines()[-1])["loss"])


def print_table(losses: dict[tuple[str, float], float], rates: list[float]) -> None:
    best = {name: min(rates, key=lambda rate: losses[name, rate]) for name in OPTIMIZERS}
    print(f"| `optimizer.lr` | {' | '.join(OPTIMIZERS.values())} |\n|---|---|---|")
    for rate in rates:
        cells = [
            ("**{:.4f}**" if rate == best[name] else "{:.4f}").format(losses[name, rate])
            for name in OPTIMIZERS
        ]
        print(f"| {rate:g} | {' | '.join(cells)} |")
    for name, title in OPTIMIZERS.items():
        if best[name] in (rates[0], rates[-1]):
            print(f"\n{title}'s best rate is at the edge of the range, so widen --rates.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "release" / "lockstep")
    parser.add_argument("--train", nargs="+", required=True, help="text files")
    parser.add_argument("--valid", nargs="+", required=True)
    parser.add_argument("--tokenizer", default="bytes")
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--batch", type=int, default=32, help="rows of 256 tokens")
    parser.add_argument("--rates", type=float, nargs="+", default=RATES)
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    parser.add_argument("--set", nargs="+", default=[], metavar="key=value")
    arguments = parser.parse_args()
    rates = sorted(arguments.rates)

    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(arguments.jobs) as pool:
        deck = Path(folder) / "deck.yaml"
        deck.write_text(json.dumps(make_deck(arguments)))
        command = [str(arguments.program), "train", "--ranks", "1", str(deck), *arguments.set]
        runs = {
            (name, rate): pool.submit(
                validation_loss,
                [*command, f"optimizer.name={name}", f"optimizer.lr={rate}"],
                Path(folder) / f"{name}-{rate}",
            )
            for name in OPTIMIZERS
            for rate in rates
        }
        print_table({key: run.result() for key, run in runs.items()}, rates)


if __name__ == "__main__":
    main()
