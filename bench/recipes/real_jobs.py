"""Short recipes of the real jobs, each for minutes on two cores. results.py runs them."""

import json
from collections.abc import Callable
from dataclasses import dataclass

Select = Callable[[str], str]


@dataclass(frozen=True)
class Part:
    """Some of a file in the data folder."""

    file: str
    description: str = "all"
    select: Select = str


@dataclass(frozen=True)
class Recipe:
    deck: str
    train: Part
    valid: Part
    overrides: str
    in_pytorch: bool = False


def first_lines(file: str, count: int) -> Part:
    return Part(file, f"the first {count} lines", lambda text: "\n".join(text.split("\n")[:count]))


def split_distinct_lines(file: str) -> tuple[Part, Part]:
    """DialoGPT's sample repeats a few rows, so any plain slice would validate on training data."""

    def select(text: str, held_out: bool) -> str:
        lines = text.split("\n")
        chosen = list(dict.fromkeys(lines))[::4]
        return "\n".join(chosen if held_out else [line for line in lines if line not in chosen])

    return (
        Part(file, "all but the validation lines", lambda text: select(text, False)),
        Part(file, "every fourth distinct line", lambda text: select(text, True)),
    )


def first_questions(file: str, count: int) -> Part:
    """With a target, training draws no answer at random, and PyTorch can take the same steps.
    The gold passage comes first, so that the few that a short run keeps hold the answer."""

    def select(text: str) -> str:
        records = json.loads(text)[:count]
        for record in records:
            record["ctxs"].sort(key=lambda passage: not passage["isgold"])
        return json.dumps([record | {"target": record["answers"][0]} for record in records])

    return Part(file, f"the first {count} questions (first answer, gold passage first)", select)


DIALOGUES = Part("dialogue/dailydialog_train_1k.txt")
CHATS = Part("chat/gsm8k_chat_train.jsonl"), first_lines("chat/gsm8k_chat_validation.jsonl", 12)
CHAT = "data.max_length=512 batch.size=2"
LINEAR = "schedule.name=linear schedule.warmup_steps=1"
# What lets PyTorch see the same batches and compute the same thing.
REPEATABLE = "data.shuffle=false model.dropout=0"
SMALL_XLNET = "model.config={model_type: xlnet, d_model: 128, d_inner: 512, n_head: 2, n_layer: 4}"

RECIPES = {
    "dailydialog-gpt2": Recipe(
        "dailydialog-gpt2",
        DIALOGUES,
        first_lines("dialogue/dailydialog_valid.json", 5),
        f"train.steps=12 batch.size=8 optimizer.lr=1e-4 memory.recompute=none "
        f"{LINEAR} {REPEATABLE}",
        in_pytorch=True,
    ),
    "dailydialog-xlnet": Recipe(
        "dailydialog-xlnet",
        DIALOGUES,
        first_lines("dialogue/dailydialog_valid.json", 40),
        f"model.from=null '{SMALL_XLNET}' model.tokenizer=openai-community/gpt2 "
        f"train.steps=150 batch.size=16 optimizer.lr=3e-3 optimizer.clip=1 {LINEAR}",
    ),
    "dialogpt": Recipe(
        "dialogpt-762m",
        *split_distinct_lines("dialogue/dialogpt_train_raw.tsv"),
        f"model.from=openai-community/gpt2 train.steps=8 optimizer.lr=5e-5 {LINEAR}",
    ),
    "xlm-roberta-mlm": Recipe(
        "xlm-roberta-mlm",
        Part("text/wikitext2_test.txt"),
        first_lines("text/wikitext2_valid.txt", 60),
        f"data.max_length=128 train.steps=20 batch.size=4 optimizer.lr=2e-5 {LINEAR}",
    ),
    "xlm-roberta-french": Recipe(
        "xlm-roberta-mlm",
        Part("multilingual/piaf_train.txt"),
        first_lines("multilingual/piaf_valid.txt", 60),
        f"data.max_length=128 train.steps=40 batch.size=16 optimizer.lr=1e-5 {LINEAR}",
    ),
    "bert-extractive": Recipe(
        "bert-extractive",
        Part("summarization/scitldr_a_train.jsonl"),
        Part("summarization/scitldr_a_dev.jsonl"),
        "model.from=sentence-transformers/all-MiniLM-L6-v2 extractive.sentences=1 "
        f"train.steps=225 batch.size=8 optimizer.lr=1e-4 {LINEAR} {REPEATABLE}",
        in_pytorch=True,
    ),
    "fid-t5": Recipe(
        "fid-t5",
        first_questions("qa/nq_fid_train.json", 160),
        first_questions("qa/nq_fid_dev.json", 100),
        "model.from=google-t5/t5-small fusion_qa.passages=2 data.max_length=160 "
        f"train.steps=20 batch.size=8 optimizer.lr=3e-4 {LINEAR} {REPEATABLE}",
        in_pytorch=True,
    ),
    "smollm2-chat": Recipe(
        "smollm2-chat", *CHATS, f"{CHAT} train.steps=8 optimizer.lr=5e-5 {LINEAR}"
    ),
    "smollm2-chat-lora": Recipe(
        "smollm2-chat",
        *CHATS,
        f"{CHAT} lora.rank=8 train.steps=12 optimizer.lr=1e-3 {LINEAR}",
    ),
}
