"""What test_families.py needs to know of a model family. Each file in `families` has subclasses.

The defaults describe a left-to-right language model. An example is a dictionary of a shard's
datasets, such as {"tokens": [...], "labels": [...]}.
"""

import importlib
from pathlib import Path

import pytest
import reference
import shard_files
import torch
from reference import NO_LABEL, padded


class Family:
    task = "causal_lm"
    model_class = None  # transformers'
    vocabulary = 83
    data_file = "data.h5"  # what write_shard writes
    settings = ()  # deck overrides for every run
    dropout = ("model.dropout=0.1",)  # the overrides that turn dropout on
    variants = {}  # by name, config options that get one fp32 run each
    basic = True  # or else its layers are mostly another's, and its longer tests count as slow
    pretrained = ()  # hub names, for test_pretrained.py

    @property
    def name(self):
        return type(self).__name__.lower()

    def config(self, head_size, positions):
        """The options of a tiny model with heads of that size, for that many tokens."""
        raise NotImplementedError

    def random_model(self, seed, **options):
        """One in which every parameter matters: no bias is zero, and no norm's weight is one."""
        torch.manual_seed(seed)
        model = self.model_class(self.model_class.config_class(**options))
        with torch.no_grad():
            for parameter in model.parameters():
                parameter += 0.08 * torch.randn_like(parameter)
        return model

    def save(self, model, folder):
        model.save_pretrained(folder)

    def load(self, folder):
        """The model, in fp32 and without dropout, and the tensors that it had no use for."""
        model, report = self.model_class.from_pretrained(
            folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
        )
        assert not report["missing_keys"] and not report["mismatched_keys"], report
        return model.eval(), report["unexpected_keys"]

    def as_stored(self, tensors):
        """Tensors that are named and shaped as the model's parameters, as its files hold them."""
        return tensors

    def decays(self, name, parameter):
        return parameter.ndim > 1 and "bias" not in name

    def examples(self, seed, lengths):
        """A random one of each length, which may be as little as 1."""
        return reference.random_examples(seed, lengths, self.vocabulary)

    def examples_of_text(self, tokenizer, paragraphs):
        return [{"tokens": tokenizer(text)["input_ids"]} for text in paragraphs]

    def write_shard(self, path, examples):
        shard_files.write_shard(path, examples)

    def inputs(self, examples):
        inputs = {
            "input_ids": padded([example["tokens"] for example in examples], 0),
            "attention_mask": padded([[1] * len(example["tokens"]) for example in examples], 0),
        }
        if "type_ids" in examples[0]:
            inputs["token_type_ids"] = padded([example["type_ids"] for example in examples], 0)
        return inputs

    def scores(self, model, examples):
        """The logits [targets, classes] and the labels [targets]."""
        labels = padded([each.get("labels", each["tokens"]) for each in examples], NO_LABEL)[:, 1:]
        logits = model(**self.inputs(examples)).logits[:, :-1]
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    def loss(self, model, examples):
        """The summed loss, and the count that it is divided by."""
        logits, labels = self.scores(model, examples)
        # PyTorch's fp32 softmax on the CPU adds a whole row in one vector, which swallows the
        # smallest terms. Over GPT-2's vocabulary that biases gradients by 2e-4.
        loss = torch.nn.functional.cross_entropy(logits.double(), labels, reduction="sum")
        return loss, len(labels)

    def sequences_at(self, model, examples, site):
        """For same_dropout. `examples` maps numbers to examples."""
        return [(number,) for number in examples]

    def outputs(self, model, examples):
        """What an exported model must agree in."""
        return self.scores(model, examples)[0].log_softmax(-1)

    def metrics(self, model, examples):
        """The task's further fields of an `eval` record."""
        logits, labels = self.scores(model, examples)
        return {"accuracy": (logits.argmax(-1) == labels).double().mean().item()}


def each_family(*quick):
    """As parameters of a test. All but the `quick` ones, by default the basic ones, are slow."""
    families = all_families()
    quick = quick or [family.name for family in families if family.basic]
    assert set(quick) <= {family.name for family in families}
    return [
        pytest.param(family, id=family.name, marks=() if family.name in quick else pytest.mark.slow)
        for family in families
    ]


def all_families():
    files = sorted((Path(__file__).parent / "families").glob("*.py"))
    modules = [importlib.import_module(f"families.{file.stem}") for file in files]
    return [
        member()
        for module in modules
        for member in vars(module).values()
        if isinstance(member, type)
        and issubclass(member, Family)
        and member.__module__ == module.__name__
    ]
