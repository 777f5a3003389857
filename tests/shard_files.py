"""Writes HDF5 shards with h5py, as a user would."""

import h5py
import numpy as np


def write_columns(path, columns, attributes=None, **options):
    """Exactly these datasets, valid or not. The options go to h5py's create_dataset."""
    with h5py.File(path, "w") as shard:
        shard.attrs.update(attributes or {})
        for name, values in columns.items():
            shard.create_dataset(name, data=values, **options)


def write_shard(path, examples):
    """Each example maps `tokens`, and any other columns, to a value for each token."""
    columns = {
        name: np.concatenate([example[name] for example in examples]).astype(np.int32)
        for name in examples[0]
    }
    offsets = np.cumsum([0] + [len(example["tokens"]) for example in examples])
    write_columns(path, columns | {"offsets": offsets}, track_times=False)


def write_rows(path, rows):
    write_shard(path, [{"tokens": row} for row in rows])
