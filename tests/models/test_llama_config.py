"""Llama's and Qwen's options. tests/parity holds what they compute to transformers."""

import json

import pytest
from harness import tiny_deck

TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 101,
    "hidden_size": 32,
    "intermediate_size": 16,
    "num_attention_heads": 4,
    "num_hidden_layers": 1,
    "max_position_embeddings": 40,
    "initializer_range": 0.3,
}
STRETCH = {"factor": 8, "low_freq_factor": 0.5, "high_freq_factor": 2}


def deck(**options):
    config = f"model.config={json.dumps(TINY_LLAMA | options)}"
    return [*tiny_deck(), "model.from=null", config, "train.steps=1", "data.valid=null"]


def test_both_spellings_of_rotary_positions(lockstep):
    def loss(**options):
        return lockstep.train(deck=deck(**options)).column("loss")

    newer = loss(rope_parameters={"rope_type": "llama3", "rope_theta": 500, **STRETCH})
    assert loss(rope_theta=500, rope_scaling={"type": "llama3", **STRETCH}) == newer
    assert loss(rope_theta=500) != newer


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rope_scaling": {"rope_type": "ntk"}}, "rope_scaling: rope_type: ntk is not impl"),
        ({"rope_parameters": {"rope_type": "llama3"}}, "rope_parameters: factor: missing"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor: only 1"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor: 0.5 is not implemented"),
        ({"model_type": "qwen2", "use_sliding_window": True}, "use_sliding_window: true is not"),
        ({"model_type": "qwen3", "layer_types": ["sliding_attention"]}, "layer_types: "),
        ({"model_type": "qwen2", "mlp_bias": True}, "mlp_bias: qwen2 has no such option"),
        ({"num_key_value_heads": 3}, "num_key_value_heads: 3 does not divide the 4 heads"),
        ({"hidden_act": "x"}, "hidden_act"),
        ({"head_dim": 7}, "head_dim: rotary positions need an even size"),
    ],
)
def test_what_is_not_implemented_is_named(lockstep, options, message):
    assert message in lockstep("plan", *deck(**options), expect=2).stderr
