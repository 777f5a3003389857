import transformers
from families.bert import Bert


class DistilBert(Bert):
    model_class = transformers.DistilBertForMaskedLM
    basic = False
    variants = {}
    pretrained = ("distilbert/distilbert-base-uncased",)
    typed = False

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "max_position_embeddings": positions,
            "dim": 2 * head_size,
            "n_heads": 2,
            "hidden_dim": 48,
            "n_layers": 2,
        }


class ModernBert(DistilBert):
    model_class = transformers.ModernBertForMaskedLM
    variants = {"biases": dict.fromkeys(("attention_bias", "mlp_bias", "norm_bias"), True)}
    pretrained = ("answerdotai/ModernBERT-base",)

    def config(self, head_size, positions):
        roles = ("bos", "eos", "cls", "sep", "pad")
        return {
            "vocab_size": self.vocabulary,
            "max_position_embeddings": positions,
            "hidden_size": 2 * head_size,
            "num_attention_heads": 2,
            "intermediate_size": 24,
            "num_hidden_layers": 2,
            "local_attention": positions // 4,
            **{f"{role}_token_id": 0 for role in roles},
        }
