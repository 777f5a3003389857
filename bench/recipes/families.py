"""A workload for each further family: its own proportions, in a few layers that a CPU can train."""

from recipes.workloads import Config, Workload

SMALL = {
    "vocab_size": 32000,
    "hidden_size": 768,
    "intermediate_size": 2048,
    "num_hidden_layers": 4,
    "num_attention_heads": 12,
    "num_key_value_heads": 4,
    "tie_word_embeddings": True,
    "pad_token_id": 0,
    "eos_token_id": 1,
}
# The shape of Llama 3.2 1B, which is for a GPU.
LLAMA_1B = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
}
GEMMA_3 = {"hidden_size": 640, "num_hidden_layers": 6, "sliding_window": 512}
GEMMA_3 |= {"num_attention_heads": 4, "num_key_value_heads": 1}
QWEN_3_5 = {"hidden_size": 1024, "intermediate_size": 3584, "linear_num_value_heads": 16}
QWEN_3_5 |= {"num_attention_heads": 8, "num_key_value_heads": 2}
EXPERTS = {"num_experts": 32, "num_experts_per_tok": 4, "moe_intermediate_size": 512}


def decoder(title: str, model_type: str, rows: int, length: int, **sizes: int) -> Workload:
    config: Config = {"model_type": model_type, **SMALL, **sizes}
    return Workload(title, "causal_lm", config, {"cpu": rows, "cuda": 16 * rows}, length)


def encoder(title: str, model_type: str, rows: int, length: int, **sizes: int) -> Workload:
    config: Config = {"model_type": model_type, **sizes}
    return Workload(title, "masked_lm", config, {"cpu": rows, "cuda": 16 * rows}, length)


FAMILIES = {
    "mistral": decoder("A small Mistral", "mistral", 1, 2048, sliding_window=512),
    "phi3": decoder("A small Phi-3", "phi3", 2, 512, num_key_value_heads=12),
    "gemma3": decoder("Gemma 3 270M's layers", "gemma3_text", 1, 2048, **GEMMA_3),
    "qwen3.5": decoder("Qwen3.5 0.8B's layers", "qwen3_5_text", 1, 1024, **QWEN_3_5),
    "distilbert": encoder("DistilBERT", "distilbert", 2, 512, vocab_size=30522),
    "modernbert": encoder(
        "ModernBERT base's layers", "modernbert", 1, 2048, vocab_size=50368, num_hidden_layers=6
    ),
    "llama-1b": Workload("Llama 1B", "causal_lm", LLAMA_1B, {"cpu": 1, "cuda": 8}, 4096),
    # These three have the same active parameters.
    "mixtral": decoder("A small Mixtral", "mixtral", 4, 512, intermediate_size=1024),
    "qwen3-moe": decoder("A small Qwen3-MoE", "qwen3_moe", 4, 512, **EXPERTS),
    "qwen3": decoder("A small Qwen3", "qwen3", 4, 512, head_dim=64),
}
