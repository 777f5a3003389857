import random

import torch
import transformers
from family import Family
from reference import NO_LABEL, padded


class Xlnet(Family):
    task = "dialogue"
    model_class = transformers.XLNetLMHeadModel
    variants = {
        "untied": {"tie_word_embeddings": False, "ff_activation": "relu", "layer_norm_eps": 1e-2},
        "odd_sizes": {"d_model": 18, "n_head": 3, "d_inner": 19, "n_layer": 1},
    }

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "d_model": 2 * head_size,
            "n_head": 2,
            "d_inner": 96,
            "n_layer": 3,
        }

    def save(self, model, folder):
        """As XLNet is published."""
        model.config.save_pretrained(folder)
        torch.save(model.state_dict(), folder / "pytorch_model.bin")

    def examples(self, seed, lengths):
        """Replies start anywhere after the first token. Some have a gap, or tokens after them."""
        draw = random.Random(seed)
        examples = []
        for length in lengths:
            tokens = [draw.randrange(self.vocabulary) for _ in range(length)]
            reply = draw.randint(1, max(length - 1, 1))
            labels = [
                token if i == reply or (i > reply and draw.random() < 0.8) else NO_LABEL
                for i, token in enumerate(tokens)
            ]
            types = [draw.choice([3, 5, 8]) if i < reply - 1 else 8 for i in range(length)]
            examples.append({"tokens": tokens, "labels": labels, "type_ids": types})
        return examples

    def scores(self, model, examples):
        labels = padded([example["labels"] for example in examples], NO_LABEL)
        scored = labels != NO_LABEL
        positions = torch.arange(labels.shape[1])
        reply = scored.int().argmax(1)
        first_hidden = torch.maximum(positions, reply[:, None] - 1)
        logits = model(
            **self.inputs(examples),
            perm_mask=(positions >= first_hidden[:, :, None]).float(),
            target_mapping=torch.diag_embed(scored.float()),
            use_mems=False,
        ).logits
        return logits[scored], labels[scored]
