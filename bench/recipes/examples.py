"""Examples as Python lists, and the HDF5 shards that hold them.

An example has `tokens`, and perhaps `labels` and `type_ids`; for fusion_qa it has `passages` and
`answers` instead. As a program, this prints the quantiles of a shard's lengths that workloads.py
draws its synthetic examples from:

    python3 bench/recipes/examples.py SHARD...
"""

import itertools
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

Example = dict[str, Any]
NO_LABEL = -100
# Closer together at the top, because a batch is padded to its longest.
QUANTILES = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.995, 1)


def cut(values: Sequence, offsets: Sequence[int]) -> list:
    return [values[begin:end] for begin, end in itertools.pairwise(offsets)]


def offsets_of(lists: Iterable[Sequence]) -> list[int]:
    return list(itertools.accumulate(map(len, lists), initial=0))


def joined(lists: Iterable[Sequence]) -> list:
    return list(itertools.chain.from_iterable(lists))


def read_shards(paths: Iterable[Path]) -> list[Example]:
    """Each path is a shard, or a folder with shards somewhere in it."""
    files = [sorted(path.rglob("*.h5")) if path.is_dir() else [path] for path in paths]
    return joined(map(read_shard, joined(files)))


def read_shard(path: Path) -> list[Example]:
    import h5py  # only here, so that GPT-2's comparison needs PyTorch alone

    with h5py.File(path) as shard:
        data = {name: shard[name][:].tolist() for name in shard}
    if "groups" in data:
        answers = cut(data["targets"], data["target_offsets"])
        columns = {
            "passages": cut(cut(data["tokens"], data["offsets"]), data["groups"]),
            "answers": cut(answers, data.get("target_groups", range(len(answers) + 1))),
        }
    else:
        names = [name for name in ("tokens", "labels", "type_ids") if name in data]
        columns = {name: cut(data[name], data["offsets"]) for name in names}
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def write_shard(path: Path, examples: Sequence[Example]) -> None:
    """Of several answers, the first is written."""
    import h5py

    columns = {name: [example[name] for example in examples] for name in examples[0]}
    if "passages" in columns:
        passages, answers = joined(columns["passages"]), [each[0] for each in columns["answers"]]
        data = {
            "tokens": joined(passages),
            "offsets": offsets_of(passages),
            "groups": offsets_of(columns["passages"]),
            "targets": joined(answers),
            "target_offsets": offsets_of(answers),
        }
    else:
        data = {name: joined(rows) for name, rows in columns.items()}
        data["offsets"] = offsets_of(columns["tokens"])
    with h5py.File(path, "w") as shard:
        for name, values in data.items():
            shard[name] = values


def rows_of(example: Example) -> list[list[int]]:
    return example["passages"] if "passages" in example else [example["tokens"]]


def labels_of(example: Example) -> list[int]:
    return example.get("labels") or example["tokens"]


def count_labels(example: Example) -> int:
    if "answers" in example:
        return len(example["answers"][0])
    return sum(label != NO_LABEL for label in labels_of(example))


def quantiles(values: Iterable[int]) -> tuple[int, ...]:
    ordered = sorted(values)
    return tuple(ordered[round(share * (len(ordered) - 1))] for share in QUANTILES)


if __name__ == "__main__":
    given = read_shards(map(Path, sys.argv[1:]))
    print("tokens in a row:", quantiles(map(len, joined(map(rows_of, given)))))
    print("labels in an example:", quantiles(map(count_labels, given)))
