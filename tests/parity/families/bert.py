import math

import numpy as np
import reference
import torch
import transformers
from family import Family
from reference import NO_LABEL, padded


class Bert(Family):
    task = "masked_lm"
    model_class = transformers.BertForMaskedLM
    variants = {"odd_sizes": {"hidden_size": 21, "num_attention_heads": 3, "hidden_act": "relu"}}
    pretrained = ("google-bert/bert-base-uncased",)
    typed = True

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "max_position_embeddings": positions + 2,
            "type_vocab_size": 3 if self.typed else 1,
            "hidden_size": 2 * head_size,
            "num_attention_heads": 2,
            "intermediate_size": 96,
            "num_hidden_layers": 2,
        }

    def examples(self, seed, lengths):
        examples = reference.random_examples(seed, lengths, self.vocabulary, True, self.typed)
        # The padding token has rules of its own, and a random replacement can be one.
        examples[0]["tokens"][3:5] = [0, 1]
        return examples

    def examples_of_text(self, tokenizer, paragraphs):
        examples = []
        for text in paragraphs:
            tokens = np.array(tokenizer(text)["input_ids"])
            hidden = np.arange(len(tokens)) % 7 == 3
            masked = np.where(hidden, tokenizer.mask_token_id, tokens)
            examples.append({"tokens": masked, "labels": np.where(hidden, tokens, NO_LABEL)})
        return examples

    def scores(self, model, examples):
        labels = padded([example["labels"] for example in examples], NO_LABEL)
        logits = model(**self.inputs(examples)).logits
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    def metrics(self, model, examples):
        logits, labels = self.scores(model, examples)
        return {
            "accuracy": (logits.argmax(-1) == labels).double().mean().item(),
            "perplexity": math.exp(self.loss(model, examples)[0].item() / len(labels)),
        }


class XlmRoberta(Bert):
    model_class = transformers.XLMRobertaForMaskedLM
    variants = {}
    pretrained = ("FacebookAI/xlm-roberta-base", "FacebookAI/roberta-base")  # one architecture
    typed = False


class RobertaExtractive(Bert):
    task = "extractive"
    model_class = transformers.RobertaForTokenClassification
    variants = {}
    pretrained = ()

    def config(self, head_size, positions):
        return super().config(head_size, positions) | {"num_labels": 1, "classifier_dropout": 0.0}

    def examples(self, seed, lengths):
        examples = super().examples(seed, lengths)
        for example in examples:
            starts = np.arange(len(example["tokens"])) % 4 == 0
            example["labels"] = np.where(starts, example["tokens"] % 2, NO_LABEL)
        return examples

    def loss(self, model, examples):
        logits, labels = self.scores(model, examples)
        loss = torch.nn.functional.binary_cross_entropy_with_logits(
            logits[:, 0].double(), labels.double(), reduction="sum"
        )
        return loss, len(labels)

    def outputs(self, model, examples):
        return self.scores(model, examples)[0]

    def metrics(self, model, examples):
        logits, labels = self.scores(model, examples)
        chosen = logits[:, 0] > 0
        return {
            "accuracy": (chosen == labels).double().mean().item(),
            "f1": 2 * (chosen * labels).sum().item() / (chosen.sum() + labels.sum()).item(),
        }
