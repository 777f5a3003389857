"""The peer of jobs.py: each task as a careful user writes it with transformers.

Batches are sorted by length within groups of 50, texts are tokenised beforehand, AdamW is fused,
and attention is SDPA. For DPO the starting model is scored once, and only replies reach the head.
"""

import argparse
import csv
import ctypes
import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers
from torch.nn import functional

Record = dict[str, Any]
NO_LABEL = -100


def read(file: str) -> list[Record]:
    text = Path(file).read_text(encoding="utf-8")
    if file.endswith(".csv"):
        return list(csv.DictReader(text.splitlines()))
    if file.endswith(".jsonl"):
        return [json.loads(line) for line in text.split("\n") if line]
    sentences: list[Record] = [{"tokens": [], "tags": []}]
    for cells in (line.split() for line in text.split("\n")):
        if not cells:
            sentences.append({"tokens": [], "tags": []})
        for key, cell in zip(("tokens", "tags"), cells[:1] + cells[-1:], strict=False):
            sentences[-1][key].append(cell)
    return [sentence for sentence in sentences if sentence["tokens"]]


def padded(rows: list[list[int]], filler: int, side: str = "right") -> torch.Tensor:
    tensors = [torch.tensor(row) for row in rows]
    return torch.nn.utils.rnn.pad_sequence(tensors, True, filler, side)


class Script:
    """A causal language model. An example has `ids`, and whatever its task adds."""

    auto_class: Any = transformers.AutoModelForCausalLM

    def __init__(self, job: argparse.Namespace, source: str) -> None:
        self.job = job
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(job.model)
        self.model = self.auto_class.from_pretrained(source, dtype=torch.float32, **self.options())

    def options(self) -> Record:
        return {}

    def ids(self, text: str, length: int = 0) -> list[int]:
        return self.tokenizer(text, truncation=True, max_length=length or self.job.length).input_ids

    def encode(self, record: Record) -> Record:
        return {"ids": self.ids(record["text"]), "prompt": self.ids(record["text"], 16)}

    def inputs(self, rows: list[list[int]], side: str = "right") -> Record:
        mask = padded([[1] * len(row) for row in rows], 0, side)
        return {"input_ids": padded(rows, 0, side), "attention_mask": mask}

    def run(self, batch: list[Record], labels: torch.Tensor | None = None) -> Any:  # noqa: ANN401
        return self.model(**self.inputs([each["ids"] for each in batch]), labels=labels)

    def prepare(self, batches: list[list[Record]]) -> None:
        pass

    def loss(self, batch: list[Record]) -> torch.Tensor:
        return self.run(batch, padded([each["ids"] for each in batch], NO_LABEL)).loss

    def predict(self, batch: list[Record]) -> list:
        inputs = self.inputs([each["prompt"] for each in batch], "left")
        ids = self.model.generate(**inputs, max_new_tokens=self.job.new_tokens, do_sample=False)
        return self.tokenizer.batch_decode(ids, skip_special_tokens=True)

    def metric(self, batches: list[list[Record]]) -> float:
        return sum(float(self.loss(batch)) for batch in batches) / len(batches)

    def answers(self, batches: list[list[Record]]) -> list[tuple[Record, Any]]:
        return [pair for batch in batches for pair in zip(batch, self.predict(batch), strict=True)]


class Classification(Script):
    auto_class = transformers.AutoModelForSequenceClassification

    def options(self) -> Record:
        self.names = sorted({record["label"] for record in read(self.job.train)})
        return {"num_labels": len(self.names)}

    def encode(self, record: Record) -> Record:
        return {"ids": self.ids(record["text"]), "label": self.names.index(record["label"])}

    def loss(self, batch: list[Record]) -> torch.Tensor:
        return self.run(batch, torch.tensor([each["label"] for each in batch])).loss

    def predict(self, batch: list[Record]) -> list:
        return self.run(batch).logits.argmax(-1).tolist()

    def metric(self, batches: list[list[Record]]) -> float:
        hits = [each["label"] == guess for each, guess in self.answers(batches)]
        return sum(hits) / len(hits)


class Tagging(Script):
    auto_class = transformers.AutoModelForTokenClassification

    def options(self) -> Record:
        self.names = sorted({tag for record in read(self.job.train) for tag in record["tags"]})
        return {"num_labels": len(self.names)}

    def encode(self, record: Record) -> Record:
        row = self.tokenizer(
            record["tokens"], is_split_into_words=True, truncation=True, max_length=self.job.length
        )
        owners = row.word_ids()
        labels = [
            NO_LABEL if word in (None, before) else self.names.index(record["tags"][word])
            for before, word in zip([None, *owners], owners, strict=False)
        ]
        return {"ids": row.input_ids, "labels": labels}

    def loss(self, batch: list[Record]) -> torch.Tensor:
        return self.run(batch, padded([each["labels"] for each in batch], NO_LABEL)).loss

    def predict(self, batch: list[Record]) -> list:
        return self.run(batch).logits.argmax(-1).tolist()

    def metric(self, batches: list[list[Record]]) -> float:
        from seqeval.metrics import f1_score

        right, guessed = [], []
        for each, guess in self.answers(batches):
            words = [i for i, label in enumerate(each["labels"]) if label != NO_LABEL]
            right.append([self.names[each["labels"][i]] for i in words])
            guessed.append([self.names[guess[i]] for i in words])
        return f1_score(right, guessed)


class Seq2seq(Script):
    auto_class = transformers.AutoModelForSeq2SeqLM

    def encode(self, record: Record) -> Record:
        source, targets = (
            [value] if isinstance(value, str) else value
            for value in (record["source"], record["target"])
        )
        ids = self.ids(self.job.prefix + " ".join(source))
        return {"ids": ids, "labels": self.ids(targets[0], self.job.new_tokens), "all": targets}

    def loss(self, batch: list[Record]) -> torch.Tensor:
        return self.run(batch, padded([each["labels"] for each in batch], NO_LABEL)).loss

    def predict(self, batch: list[Record]) -> list:
        inputs = self.inputs([each["ids"] for each in batch])
        ids = self.model.generate(
            **inputs, num_beams=self.job.beams, max_new_tokens=self.job.new_tokens
        )
        return self.tokenizer.batch_decode(ids, skip_special_tokens=True)

    def metric(self, batches: list[list[Record]]) -> float:
        from rouge_score.rouge_scorer import RougeScorer

        score = RougeScorer(["rouge1"], use_stemmer=True).score_multi
        all_scores = [score(each["all"], text)["rouge1"] for each, text in self.answers(batches)]
        return sum(each.fmeasure for each in all_scores) / len(all_scores)


class Preference(Script):
    def encode(self, record: Record) -> Record:
        def ids(messages: list[Record], **options: bool) -> list[int]:
            return self.tokenizer.apply_chat_template(messages, **options).input_ids

        prompt = record["prompt"]
        rows = [ids(prompt + record[key])[: self.job.length] for key in ("chosen", "rejected")]
        return {
            "ids": rows[0] + rows[1],
            "rows": rows,
            "prompt": ids(prompt, add_generation_prompt=True),
        }

    def differences(self, batch: list[Record]) -> torch.Tensor:
        rows = [row for each in batch for row in each["rows"]]
        labels = padded(rows, NO_LABEL)
        for i, each in enumerate(batch):
            labels[2 * i : 2 * i + 2, : len(each["prompt"])] = NO_LABEL
        states = self.model.base_model(padded(rows, 0), use_cache=False).last_hidden_state
        scored = labels[:, 1:] != NO_LABEL
        logits = self.model.lm_head(states[:, :-1][scored])
        losses = functional.cross_entropy(logits, labels[:, 1:][scored], reduction="none")
        sums = torch.zeros(len(rows)).index_add(0, scored.nonzero()[:, 0], losses)
        return sums[1::2] - sums[::2]

    def prepare(self, batches: list[list[Record]]) -> None:
        with torch.inference_mode():
            for batch in batches:
                for each, value in zip(batch, self.differences(batch).tolist(), strict=True):
                    each["baseline"] = value

    def margins(self, batch: list[Record]) -> torch.Tensor:
        return 0.1 * (self.differences(batch) - torch.tensor([each["baseline"] for each in batch]))

    def loss(self, batch: list[Record]) -> torch.Tensor:
        return -functional.logsigmoid(self.margins(batch)).mean()

    def metric(self, batches: list[list[Record]]) -> float:
        return float(torch.cat([self.margins(batch) for batch in batches]).mean())


SCRIPTS = {"causal_lm": Script} | {kind.__name__.lower(): kind for kind in Script.__subclasses__()}


def by_length(examples: list[Record], size: int) -> list[list[Record]]:
    ordered = sorted(examples, key=lambda each: len(each["ids"]))
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]


def epoch(examples: list[Record], size: int) -> list[list[Record]]:
    shuffled, group = random.sample(examples, len(examples)), 50 * size
    groups = (shuffled[first : first + group] for first in range(0, len(shuffled), group))
    batches = [batch for each in groups for batch in by_length(each, size)]
    return random.sample(batches, len(batches))


def train(job: argparse.Namespace) -> Record:
    script = SCRIPTS[job.task](job, job.model)
    examples, valid = (list(map(script.encode, read(file))) for file in (job.train, job.valid))
    batches = [batch for _ in range(job.epochs) for batch in epoch(examples, job.batch)]
    batches, valid_batches = batches[: job.steps or None], by_length(valid, job.batch)
    parameters = list(script.model.parameters())
    groups: list[Record] = [
        {"params": [p for p in parameters if (p.ndim > 1) == decays], "weight_decay": 0.01 * decays}
        for decays in (True, False)
    ]
    optimizer = torch.optim.AdamW(groups, job.lr, fused=True)
    steps = len(batches)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, -(-steps // 10), steps)
    script.prepare(valid_batches)

    start = time.perf_counter()
    script.prepare(batches[: steps // job.epochs])
    script.model.train()
    for batch in batches:
        script.loss(batch).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    seconds = time.perf_counter() - start
    script.model.eval().save_pretrained(job.output)
    with torch.inference_mode():
        return {"train": seconds, "metric": script.metric(valid_batches)}


def predict(job: argparse.Namespace) -> Record:
    script, records = SCRIPTS[job.task](job, job.output), read(job.valid)
    with torch.inference_mode():
        script.model(
            **script.inputs([[5]]),
            labels=None,
            **({"decoder_input_ids": torch.tensor([[0]])} if job.task == "seq2seq" else {}),
        )  # its weights are mapped, and not yet read
        start = time.perf_counter()
        script.answers(by_length(list(map(script.encode, records)), 64))
    return {"predict": time.perf_counter() - start}


if __name__ == "__main__":
    # glibc would hand each large tensor back to the system: M_MMAP_MAX and M_TRIM_THRESHOLD.
    for option, value in ((-4, 0), (-1, 2**31 - 1)):
        ctypes.CDLL(None).mallopt(option, value)
    random.seed(0)
    torch.manual_seed(0)
    phase = {"train": train, "predict": predict}[sys.argv[1]]
    print(json.dumps(phase(argparse.Namespace(**json.loads(sys.argv[2])))))
