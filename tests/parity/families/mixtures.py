"""Mixtures of six experts, so that two ranks and three can share them."""

import transformers
from families.llama import Llama


class Mixtral(Llama):
    model_class = transformers.MixtralForCausalLM
    basic = False
    variants = {}
    pretrained = ()
    experts = "block_sparse_moe"
    modules = ("w1", "w3", "w2")

    def config(self, head_size, positions):
        own = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 24}
        return super().config(head_size, positions) | own

    def as_stored(self, tensors):
        """transformers 5 stacks the experts, and their first two matrices."""
        stored = {}
        for name, tensor in tensors.items():
            if ".mlp.gate." in name or ".mlp.experts." in name:
                name = name.replace(".mlp.", f".{self.experts}.")
            owner, _, last = name.rpartition(".")
            modules = {"gate_up_proj": self.modules[:2], "down_proj": self.modules[2:]}.get(last)
            if not modules:
                stored[name] = tensor
                continue
            for number, expert in enumerate(tensor):
                for module, matrix in zip(modules, expert.chunk(len(modules)), strict=True):
                    stored[f"{owner}.{number}.{module}.weight"] = matrix
        return stored


class Qwen3Moe(Mixtral):
    model_class = transformers.Qwen3MoeForCausalLM
    variants = {"one_dense_layer": {"mlp_only_layers": [0], "norm_topk_prob": True}}
    experts = "mlp"
    modules = ("gate_proj", "up_proj", "down_proj")

    def config(self, head_size, positions):
        own = {"num_experts_per_tok": 3, "moe_intermediate_size": 16}
        return super().config(head_size, positions) | own
