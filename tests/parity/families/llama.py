import transformers
from family import Family

# With heads of 8, one wave is kept, one is blended and two are stretched.
LLAMA_3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 0.5,
    "high_freq_factor": 2.0,
    "original_max_position_embeddings": 24,
}


class Llama(Family):
    model_class = transformers.LlamaForCausalLM
    variants = {
        "llama_3": {"rope_parameters": LLAMA_3, "tie_word_embeddings": True, "pad_token_id": 4},
        "biases_and_odd_sizes": {
            "attention_bias": True,
            "mlp_bias": True,
            "hidden_size": 21,
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 6,
            "intermediate_size": 19,
        },
    }
    pretrained = ("HuggingFaceTB/SmolLM2-135M-Instruct",)

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "max_position_embeddings": positions,
            "hidden_size": 2 * head_size,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": head_size,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "bos_token_id": 0,
            "eos_token_id": 0,
        }


class Qwen2(Llama):
    model_class = transformers.Qwen2ForCausalLM
    variants = {}
    pretrained = ()

    def config(self, head_size, positions):
        return super().config(head_size, positions) | {"tie_word_embeddings": True}


class Qwen3(Llama):
    model_class = transformers.Qwen3ForCausalLM
    variants = {}
    pretrained = ()
