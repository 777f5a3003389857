"""Several data sets with weights, through the real program."""

import h5py
import numpy as np
import pytest

DECK = """
task: causal_lm
model:
  config: {model_type: gpt2, vocab_size: 257, n_positions: 16, n_embd: 8, n_layer: 1, n_head: 1}
  tokenizer: bytes
data: {train: [long.txt, short.h5], weights: [3, 1]}
batch: {size: 4}
schedule: {name: constant}
precision: fp32
"""


@pytest.fixture(autouse=True)
def sets(tmp_path):
    """Rows of 16 tokens and of 2, so that a step's tokens tell how many it has of each."""
    (tmp_path / "deck.yaml").write_text(DECK)
    (tmp_path / "long.txt").write_text("".join(f"row number {i:04}\n" for i in range(5)))
    with h5py.File(tmp_path / "short.h5", "w") as shard:
        shard.update({"tokens": np.arange(70), "offsets": np.arange(0, 71, 2)})


def test_every_step_has_its_shares_and_resumes_on_other_ranks(lockstep):
    whole = lockstep.train("train.steps=12", deck=["deck.yaml"])
    assert whole.column("tokens") == [3 * 16 + 2] * 12
    assert "long.txt gives 75% of the examples: an epoch makes 6 passes over its 5" in whole.stderr

    lockstep.train("train.steps=5", deck=["deck.yaml"], output="run", ranks=2)
    resumed = lockstep.train("train.steps=12", deck=["deck.yaml"], output="run", ranks=3)
    assert "resuming" in resumed.stderr
    assert resumed.column("loss") == pytest.approx(whole.column("loss"), rel=1e-5)
    other = lockstep.train("data.weights=[1, 1]", deck=["deck.yaml"], output="run", expect=2)
    assert "data.weights: it has changed" in other.stderr


def test_each_entry_needs_a_weight(lockstep):
    run = lockstep.train("data.weights=[1, 2, 3]", deck=["deck.yaml"], expect=2)
    assert "it has 2 entries, but data.weights has 3" in run.stderr
