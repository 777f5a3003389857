"""T5 as Fusion-in-Decoder. An example is {"passages": [ids, ...], "answer": ids}."""

import h5py
import numpy as np
import reference
import shard_files
import torch
import transformers
from family import Family
from reference import NO_LABEL, padded
from transformers.modeling_outputs import BaseModelOutput

END = 1
ANSWER_LENGTH = 24


def fuse(model, examples):
    """The decoder's view: passages encoded apart, and then joined without their padding."""
    passages = [passage for example in examples for passage in example["passages"]]
    mask = padded([[1] * len(passage) for passage in passages], 0)
    states = model.encoder(input_ids=padded(passages, 0), attention_mask=mask).last_hidden_state
    lengths = [sum(map(len, example["passages"])) for example in examples]
    joined = torch.nn.utils.rnn.pad_sequence(states[mask == 1].split(lengths), batch_first=True)
    return {
        "encoder_outputs": BaseModelOutput(joined),
        "attention_mask": padded([[1] * length for length in lengths], 0),
    }


def greedy_answers(model, examples, length=ANSWER_LENGTH):
    """With their end tokens, where they reach one."""
    options = {"max_length": length, "do_sample": False, "use_cache": False}
    with torch.no_grad():
        rows = model.generate(**fuse(model, examples), **options).tolist()
    return [row[1 : row.index(END) + 1 if END in row else None] for row in rows]


class T5(Family):
    task = "fusion_qa"
    model_class = transformers.T5ForConditionalGeneration
    settings = ("fusion_qa.passages=3", f"fusion_qa.answer_length={ANSWER_LENGTH}")
    variants = {
        "odd_sizes": {"d_model": 21, "d_kv": 5, "num_heads": 3, "d_ff": 19, "num_layers": 1}
    }
    pretrained = ("google-t5/t5-small",)

    def config(self, head_size, positions):
        return {
            "vocab_size": self.vocabulary,
            "d_model": 32,
            "d_kv": head_size,
            "num_heads": 2,
            "d_ff": 48,
            "num_layers": 2,
            "num_decoder_layers": 2,
            "relative_attention_num_buckets": 12,
            "relative_attention_max_distance": positions // 2,
            "decoder_start_token_id": 0,
        }

    def random_model(self, seed, **options):
        """Queries stay small, as in a trained model: nothing else scales the scores."""
        model = super().random_model(seed, **options)
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name.endswith(".q.weight"):
                    parameter *= (8 / options["d_kv"]) ** 0.5
        return model

    def examples(self, seed, lengths):
        examples = []
        for number, length in enumerate(lengths):
            sizes = [length, length // 2 + 1, 3][: 1 + number % 3]
            rows = reference.random_examples(seed + number, sizes, self.vocabulary)
            passages = [row["tokens"].tolist() for row in rows]
            answer = [max(token, END + 1) for token in passages[0][: number * 7 % 23]]
            examples.append({"passages": passages, "answer": [*answer, END]})
        return examples

    def examples_of_text(self, tokenizer, paragraphs):
        """The first passage is longer than the greatest distance that has a bucket of its own."""
        ids = [tokenizer(text)["input_ids"] for text in paragraphs]
        return [
            {"passages": [(first + second)[:200], second], "answer": second[-ANSWER_LENGTH:]}
            for first, second in zip(ids[::2], ids[1::2], strict=True)
        ]

    def write_shard(self, path, examples):
        rows = [{"tokens": passage} for example in examples for passage in example["passages"]]
        shard_files.write_shard(path, rows)
        with h5py.File(path, "a") as shard:
            shard["groups"] = np.cumsum([0] + [len(each["passages"]) for each in examples])
            shard["targets"] = np.concatenate([each["answer"] for each in examples])
            shard["target_offsets"] = np.cumsum([0] + [len(each["answer"]) for each in examples])

    def scores(self, model, examples):
        labels = padded([example["answer"] for example in examples], NO_LABEL)
        logits = model(**fuse(model, examples), labels=labels).logits
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    def metrics(self, model, examples):
        return {"exact_match": None}  # it needs a tokenizer, which test_fusion_qa.py has

    def sequences_at(self, model, examples, site):
        """The encoder drops in four places a layer, and at both ends. An answer is sequence 0."""
        if site >= 4 * model.config.num_layers + 2:
            return [(number, 0) for number in examples]
        return [(n, i + 1) for n, each in examples.items() for i in range(len(each["passages"]))]


class FlanT5(T5):
    variants = {}
    pretrained = ("google/flan-t5-small",)

    def config(self, head_size, positions):
        options = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
        return super().config(head_size, positions) | options | {"num_decoder_layers": 3}

    def random_model(self, seed, **options):
        """transformers ties every new T5, and unties one only if its files have a head."""
        model = super().random_model(seed, **options)
        model.lm_head.weight = torch.nn.Parameter(0.2 * torch.randn_like(model.shared.weight))
        return model
