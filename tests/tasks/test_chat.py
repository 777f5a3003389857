"""The task `chat`. tests/text holds the layouts to apply_chat_template."""

import json

import h5py
import numpy as np
import pytest
from harness import ROOT

DECK = ROOT / "inputs" / "smollm2-chat.yaml"
TINY_LLAMA = [
    DECK,
    "model.from=null",
    "model.config={model_type: llama, hidden_size: 32, intermediate_size: 64, "
    "num_attention_heads: 2, num_hidden_layers: 2}",
    "model.tokenizer=bytes",
    "model.add_tokens=['<|im_start|>', '<|im_end|>']",
    "chat.layout=chatml",
    "data.max_length=96",
    "data.train=chat.jsonl",
    "precision=fp32",
    "parallel.threads=1",
]


def turns(*contents):
    roles = ["user", "assistant"] * len(contents)
    return [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def labelled_text(output):
    """For each row, its labelled bytes, with # for any other labelled token."""
    (path,) = (output / "shards").rglob("*.h5")
    with h5py.File(path) as shard:
        tokens, labels, offsets = (shard[name][:] for name in ("tokens", "labels", "offsets"))
    assert np.array_equal(tokens[labels >= 0], labels[labels >= 0])
    return [
        "".join(chr(label) if label < 256 else "#" for label in row if label >= 0)
        for row in np.split(labels, offsets[1:-1].astype(int))
    ]


def test_only_replies_are_labelled(lockstep):
    unweighted = turns("a", "wrong", "b", "right")
    unweighted[1]["weight"] = 0
    records = [
        {"messages": [{"role": "system", "content": "Be brief."}, *turns("a", "one", "b", "two")]},
        {"messages": unweighted},
        {"messages": turns([{"type": "text", "text": "a"}], "parts"), "tools": []},
        {"prompt": "a", "completion": "plain"},
        {"prompt": turns("a", "given", "b"), "completion": turns("", "asked")[1:]},
        {"messages": turns("a", "x" * 200)},
        {"messages": turns("y" * 200, "too late")},
        {"messages": turns("no reply")},
    ]
    write_lines(lockstep.folder / "chat.jsonl", records)
    report = json.loads(lockstep("prepare", *TINY_LLAMA, "output=run").stdout)
    assert (report["cut"], report["dropped"]) == (1, 2)
    cut = "x" * (96 - len("#user\na#\n#assistant\n"))
    expected = ["one#two#", "right#", "parts#", "plain#", "asked#", cut]
    assert labelled_text(lockstep.folder / "run") == expected


def test_replies_that_touch_keep_their_own_weights(lockstep):
    messages = [*turns("a", "ok"), {"role": "assistant", "content": "bad", "weight": 0}]
    write_lines(lockstep.folder / "chat.jsonl", [{"messages": messages}])
    layout = [
        "chat.layout=custom",
        "chat.user='{content}:'",
        "chat.assistant='{content}<|im_end|>'",
    ]
    settings = [setting for setting in TINY_LLAMA if setting != "chat.layout=chatml"]
    lockstep("prepare", *settings, *layout, "output=run")
    assert labelled_text(lockstep.folder / "run") == ["ok#"]


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"messages": [{"role": "user"}]}, ["messages[0].content"]),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, ["[0].tool_calls", "custom"]),
        ({"messages": [{"role": "tool", "content": "7"}]}, ["tool"]),
        ({"messages": turns([{"type": "image"}])}, ["content[0].type", "only text"]),
        ({"prompt": "a"}, ["completion"]),
    ],
)
def test_a_bad_record_is_named(lockstep, record, words):
    good = {"messages": turns("a", "b")}
    write_lines(lockstep.folder / "chat.jsonl", [good, good, record])
    error = lockstep("prepare", *TINY_LLAMA, expect=2).stderr
    assert all(word in error for word in ["chat.jsonl: line 3", *words]), error


def test_it_learns_replies_and_gives_them(lockstep):
    # The second reply depends on the first turn.
    records = [
        {"messages": turns("tea", "yes", "more", "sure")},
        {"messages": turns("gin", "no", "more", "never")},
    ]
    write_lines(lockstep.folder / "chat.jsonl", records)
    run = lockstep.train("train.steps=120", "optimizer.lr=1e-2", deck=TINY_LLAMA)
    predict = ["predict", DECK, f"model.from={run.output / 'model'}", "chat.layout=chatml"]
    assert lockstep(*predict, "--prompt", "tea").stdout == "yes\n"
    replies = lockstep(*predict, "--input", "chat.jsonl").stdout.splitlines()
    assert [json.loads(line)["text"] for line in replies] == ["sure", "never"]
    assert lockstep(*predict, stdin="gin\nmore\n").stdout == "no\nnever\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings", [[], ["lora.rank=8", "optimizer.lr=1e-3"]], ids=["all", "lora"]
)
def test_smollm2_learns_real_conversations(lockstep, real_data, settings):
    lines = (real_data / "chat" / "gsm8k_chat_validation.jsonl").read_text().splitlines()
    (lockstep.folder / "valid.jsonl").write_text("\n".join(lines[:4]))
    data = [f"data.train={real_data / 'chat' / 'gsm8k_chat_train.jsonl'}", "data.valid=valid.jsonl"]
    run = lockstep.train(*data, *settings, "batch.size=2", "train.steps=5", deck=[DECK], ranks=2)
    before, after = (record["loss"] for record in run.evals)
    print(f"validation loss {before:.4f} -> {after:.4f}")
    assert after < 0.97 * before
