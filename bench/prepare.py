"""Times `lockstep prepare` beside `tokenizers` on the same cores, as the corpus grows.

Lockstep's time is its whole process: starting, checking the text, tokenizing and writing shards.
That of `tokenizers` is its fastest call on lines that are in memory already, and nothing else.

    python3 bench/prepare.py openai-community/gpt2 book.txt
"""

import argparse
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from recipes import runs

LINES_IN_A_CALL = 4096


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tokenizer", help="a hub name, or a folder with tokenizer.json")
    parser.add_argument("texts", type=Path, nargs="+", help="repeated to make each corpus")
    parser.add_argument("--program", type=Path, default=runs.PROGRAM)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[8, 32, 128])
    parser.add_argument("--repeats", type=int, default=3)
    return parser.parse_args()


def time_prepare(options: argparse.Namespace, corpus: Path) -> tuple[float, int]:
    deck = runs.make_deck({"vocab_size": 2**20}, corpus, batch=1, length=1024)
    deck["model"]["tokenizer"] = options.tokenizer
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        resident = runs.run([str(options.program), "prepare", runs.write_deck(deck, Path(folder))])
        return time.perf_counter() - start, resident


def rate_of_tokenizers(name: str, text: str) -> float:
    """For a process of its own, since a child's peak memory starts at its parent's."""
    from tokenizers import Tokenizer

    file = Path(name) / "tokenizer.json"
    tokenizer = Tokenizer.from_file(str(file)) if file.exists() else Tokenizer.from_pretrained(name)
    lines = text.splitlines(keepends=True)
    start = time.perf_counter()
    for first in range(0, len(lines), LINES_IN_A_CALL):
        tokenizer.encode_batch_fast(
            lines[first : first + LINES_IN_A_CALL], add_special_tokens=False
        )
    return len(text.encode()) / (time.perf_counter() - start)


def main() -> None:
    options = parse_arguments()
    text = "".join(path.read_text() for path in options.texts)

    print(
        f"{'corpus MB':>9}{'seconds':>9}{'MB/s':>8}{'peak MB':>9}"
        f"{'tokenizers MB/s':>17}  Lockstep's lead"
    )
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1) as aside:
        corpus = Path(folder) / "corpus.txt"
        for megabytes in options.megabytes:
            with corpus.open("w") as out:
                while out.tell() < 1e6 * megabytes:
                    out.write(text)
            size = corpus.stat().st_size
            rounds = [
                (
                    *time_prepare(options, corpus),
                    aside.submit(rate_of_tokenizers, options.tokenizer, text).result(),
                )
                for _ in range(options.repeats)
            ]
            seconds, resident, theirs = map(statistics.median, zip(*rounds, strict=True))
            lead = runs.spread([size / seconds / theirs for seconds, _, theirs in rounds])
            print(
                f"{size / 1e6:9.1f}{seconds:9.2f}{size / seconds / 1e6:8.1f}{resident / 1e6:9.0f}"
                f"{theirs / 1e6:17.1f}  {lead}",
                flush=True,
            )


if __name__ == "__main__":
    main()
