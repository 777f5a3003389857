"""Decoders that differ from Llama in a few layers. Every window is shorter than the examples."""

import transformers
from families.llama import Llama

YARN = {
    "rope_type": "yarn",
    "rope_theta": 20.0,
    "factor": 4.0,
    "beta_fast": 2.0,
    "beta_slow": 0.5,
    "original_max_position_embeddings": 16,
}
LINEAR = {"rope_type": "linear", "rope_theta": 100.0, "factor": 8.0}


class Mistral(Llama):
    model_class = transformers.MistralForCausalLM
    basic = False
    variants = {"yarn": {"rope_parameters": YARN, "sliding_window": None}}
    pretrained = ()

    def config(self, head_size, positions):
        return super().config(head_size, positions) | {"sliding_window": positions // 4 + 1}


class Phi3(Mistral):
    model_class = transformers.Phi3ForCausalLM
    variants = {
        "partial_longrope": {
            "num_key_value_heads": 4,
            "max_position_embeddings": 256,
            "original_max_position_embeddings": 32,
            "rope_parameters": {
                "rope_type": "longrope",
                "rope_theta": 100.0,
                "partial_rotary_factor": 0.75,
                "short_factor": [1.0, 1.5, 2.5],
                "long_factor": [4.0, 8.0, 9.0],
            },
        }
    }

    def config(self, head_size, positions):
        config = super().config(head_size, positions)
        del config["head_dim"]
        return config | {"hidden_size": 4 * head_size, "pad_token_id": 1}


class Gemma3(Mistral):
    model_class = transformers.Gemma3ForCausalLM
    variants = {
        "linear": {
            "rope_parameters": {
                "full_attention": LINEAR,
                "sliding_attention": {"rope_type": "default", "rope_theta": 30.0},
            }
        }
    }

    def config(self, head_size, positions):
        layers = ["sliding_attention", "full_attention"]
        own = {"layer_types": layers, "query_pre_attn_scalar": head_size + 4, "pad_token_id": 1}
        return super().config(head_size, positions) | own


class Qwen35(Llama):
    model_class = transformers.Qwen3_5ForCausalLM
    basic = False
    variants = {"odd_sizes": {"linear_key_head_dim": 5, "linear_conv_kernel_dim": 2}}
    pretrained = ()

    def config(self, head_size, positions):
        return super().config(head_size, positions) | {
            "layer_types": ["linear_attention", "full_attention"],
            "linear_key_head_dim": head_size,
            "linear_value_head_dim": head_size + 8,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "rope_parameters": {
                "rope_type": "default",
                "rope_theta": 100.0,
                "partial_rotary_factor": 0.5,
            },
        }
