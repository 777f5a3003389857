"""From raw dialogues to a reply, which must be the one that transformers gives."""

import json

import pytest
import torch
import transformers
from families.gpt2 import Gpt2
from families.xlnet import Xlnet

EOS, SP1, SP2, HST, RSP = range(256, 261)
TURNS = ["Tea?", "Yes, please.", "Milk?", "No."]
MAX_TOKENS = 12
DECK = f"""
task: dialogue
model: {{from: start, tokenizer: bytes}}
data: {{train: raw, max_length: 96}}
train: {{steps: 2}}
precision: fp32
predict: {{max_tokens: {MAX_TOKENS}}}
"""


def role_prompt(history):
    tokens = [EOS]
    for role, turn in list(zip([SP2, SP1], reversed(history), strict=False))[::-1]:
        tokens += [role, *turn.encode()]
    return {"tokens": [*tokens, SP1], "type_ids": [HST] * len(tokens) + [RSP]}


def eos_prompt(history):
    return {"tokens": [token for turn in history for token in [*turn.encode(), EOS]]}


def greedy_reply(family, model, prompt):
    """Each token is the likeliest for a reply that ends with it, whatever it is said to be."""
    reply = []
    while len(reply) < MAX_TOKENS:
        example = {
            "tokens": [*prompt["tokens"], *reply, 0],
            "labels": [-100] * len(prompt["tokens"]) + [*reply, 0],
        }
        if "type_ids" in prompt:
            example["type_ids"] = prompt["type_ids"] + [RSP] * (len(reply) + 1)
        with torch.no_grad():
            token = family.scores(model, [example])[0][-1].argmax().item()
        if token == EOS:
            break
        reply.append(token)
    return bytes(token for token in reply if token < EOS).decode()


@pytest.mark.parametrize("family", [Gpt2(), Xlnet()], ids=lambda family: family.name)
@pytest.mark.parametrize(
    ("raw", "prompt", "vocabulary"),
    [(" __eou__ ".join(TURNS), role_prompt, 261), ("\t".join(TURNS), eos_prompt, 257)],
    ids=["roles", "eos"],
)
def test_replies(lockstep, family, raw, prompt, vocabulary):
    options = {"vocab_size": 257, "tie_word_embeddings": False, "initializer_range": 0.3}
    model = family.random_model(1, **family.config(8, 96) | options)
    with torch.no_grad():
        # Only letters can win, so that replies are text.
        head = model.get_output_embeddings().weight
        head[: ord("a")] = head[ord("z") + 1 :] = 0
    model.save_pretrained(lockstep.folder / "start")
    (lockstep.folder / "raw").write_text(raw)
    (lockstep.folder / "deck.yaml").write_text(DECK)
    export = lockstep.train(deck=["deck.yaml"]).output / "model"
    trained, _ = family.load(export)
    assert trained.config.vocab_size == vocabulary
    assert len(transformers.AutoTokenizer.from_pretrained(export)) == vocabulary

    def predict(*arguments, **options):
        settings = [f"model.from={export}", "model.tokenizer=null", "data.train=null"]
        return lockstep("predict", "deck.yaml", *settings, *arguments, **options).stdout

    def expected(history):
        return greedy_reply(family, trained, prompt(history))

    histories = [TURNS[:1], TURNS[:3]]
    lines = [json.dumps({"dialogue": history}) for history in histories]
    (lockstep.folder / "prompts.jsonl").write_text("\n".join(lines))
    records = [json.loads(line) for line in predict("--input", "prompts.jsonl").splitlines()]
    assert records == [{"history": history, "reply": expected(history)} for history in histories]
    first = records[0]["reply"]
    assert len(set(first)) > 2

    conversation = predict(stdin="Tea?\nMilk?\n").splitlines()
    assert conversation == [first, expected(["Tea?", first, "Milk?"])]
    assert predict("--prompt", "Tea?", "predict.top_p=1e-6").strip() == first
    assert predict("--prompt", "Tea?", "predict.top_k=20", "predict.temperature=9").strip() != first
