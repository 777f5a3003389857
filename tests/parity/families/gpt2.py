import transformers
from family import Family


class Gpt2(Family):
    model_class = transformers.GPT2LMHeadModel
    variants = {
        "untied": {"tie_word_embeddings": False, "activation_function": "gelu"},
        "scaled_by_layer": {"scale_attn_by_inverse_layer_idx": True, "activation_function": "relu"},
        "unscaled": {"scale_attn_weights": False, "layer_norm_epsilon": 1e-2},
        "odd_sizes": {"n_embd": 21, "n_head": 3, "n_inner": 19},
    }
    pretrained = ("openai-community/gpt2",)

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "n_positions": positions,
            "n_embd": 2 * head_size,
            "n_head": 2,
            "n_inner": 96,
            "n_layer": 2,
            "bos_token_id": 0,
            "eos_token_id": 0,
        }
