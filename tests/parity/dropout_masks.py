"""Lockstep's dropout masks, from their definition, for PyTorch to use in place of its own."""

import contextlib
import itertools
from unittest import mock

import numpy as np
import torch

MASK_64 = 2**64 - 1
DROPOUT_PURPOSE = 3


def mix64(x):
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & MASK_64
    x = (x ^ x >> 27) * 0x94D049BB133111EB & MASK_64
    return x ^ x >> 31


def draw(key, *counters):
    for counter in counters:
        key = mix64(mix64(key) + (counter + 1) * 0x9E3779B97F4A7C15 & MASK_64)
    return key


def mix32(x):
    x = (x ^ x >> 16) * np.uint32(0x7FEB352D)
    x = (x ^ x >> 15) * np.uint32(0x846CA68B)
    return x ^ x >> 16


@contextlib.contextmanager
def same_dropout(seed, step, sequences_at):
    """For one forward pass. `sequences_at(site)` names each sequence by its example's number and,
    if an example has several, by its own."""
    sites = itertools.count()

    def dropout(x, p, training=True, inplace=False):
        heads, rows, columns = x.shape[1:] if x.ndim == 4 else (1, *x.shape[1:])
        site = next(sites)
        keys = [
            [draw(seed, DROPOUT_PURPOSE, step, *sequence, row) % 2**32 for row in range(rows)]
            for sequence in sequences_at(site)
        ]
        salts = mix32(np.arange(heads, dtype=np.uint32) + (site << 12) + 1)
        streams = mix32(np.array(keys, dtype=np.uint32)[:, None, :] ^ salts[None, :, None])
        column = np.arange(columns, dtype=np.uint32)
        bits = mix32(streams[..., None] + column // 2 * np.uint32(0x9E3779B9)) >> column % 2 * 16
        threshold = int(np.float32(p) * 65536)
        kept = torch.from_numpy((bits & 0xFFFF) >= threshold).reshape(x.shape)
        return x * kept * (65536 / (65536 - threshold))

    with mock.patch("torch.nn.functional.dropout", dropout):
        yield
