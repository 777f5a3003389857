"""The same training in PyTorch and transformers: padded batches, autograd and torch's AdamW."""

import contextlib
import functools

import numpy as np
import torch
import transformers
from dropout_masks import same_dropout

NO_LABEL = -100


def random_examples(seed, lengths, vocabulary, labelled=False, typed=False):
    """Half of the tokens follow from the one before, so that there is something to learn."""
    generator = np.random.default_rng(seed)
    examples = []
    for length in lengths:
        tokens = generator.integers(0, vocabulary, length)
        for place in range(1, length, 2):
            tokens[place] = (3 * tokens[place - 1] + 1) % vocabulary
        example = {"tokens": tokens}
        if labelled:
            example["labels"] = np.where(generator.random(length) < 0.6, tokens, NO_LABEL)
        if typed:
            example["type_ids"] = generator.integers(0, 3, length)
        examples.append(example)
    return examples


def padded(rows, filler):
    tensors = [torch.as_tensor(np.asarray(row), dtype=torch.long) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=filler)


def evaluate(family, model, examples):
    with torch.no_grad():
        loss, targets = family.loss(model, examples)
        metrics = family.metrics(model, examples)
    return {"loss": loss.item() / targets, "examples": len(examples), "targets": targets, **metrics}


def adamw(family, model, lr, weight_decay):
    groups = [{"params": [], "weight_decay": 0.0}, {"params": [], "weight_decay": weight_decay}]
    for name, parameter in model.named_parameters():
        groups[family.decays(name, parameter)]["params"].append(parameter)
    return torch.optim.AdamW(groups, lr=lr)


def train(
    family,
    model,
    examples,
    *,
    batch_size=5,
    steps=8,
    lr=3e-3,
    weight_decay=0.1,
    warmup_steps=2,
    dropout=False,
    make_optimizer=adamw,
):
    """Takes the examples in order, by default as tiny/deck.yaml does. Gives a record a step."""
    optimizer = make_optimizer(family, model, lr, weight_decay)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, warmup_steps, steps)
    numbers = range(len(examples))
    batches = [numbers[first : first + batch_size] for first in numbers[::batch_size]]
    records = []
    for step in range(steps):
        batch = batches[step % len(batches)]
        model.train(dropout)
        drawn = {number: examples[number] for number in batch}
        sequences_at = functools.partial(family.sequences_at, model, drawn)
        with same_dropout(0, step + 1, sequences_at) if dropout else contextlib.nullcontext():
            loss, targets = family.loss(model, list(drawn.values()))
        model.eval()
        optimizer.zero_grad()
        (loss / targets).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        records.append(
            {
                "loss": loss.item() / targets,
                "grad_norm": norm.item(),
                "lr": schedule.get_last_lr()[0],
                "targets": targets,
            }
        )
        optimizer.step()
        schedule.step()
    return records
