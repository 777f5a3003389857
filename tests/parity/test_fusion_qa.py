"""Task fusion_qa, from raw records to answers, beside transformers."""

import json
import re
import string

import h5py
import pytest
import reference
import torch
import transformers
from check import TINY, differences
from families.t5 import END, T5, FlanT5, greedy_answers
from harness import ROOT
from trial import LENGTHS, Trial

DECK = ROOT / "inputs" / "fid-t5.yaml"
SKY = {"title": "Sky", "text": "It is blue."}
SEA = {"title": "Sea", "text": "Wet."}
RECORD = {"question": "Hue?", "answers": ["blue"], "ctxs": [SKY, SEA]}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def passage_texts(record):
    return [
        f"question: {record['question']} title: {each['title']} context: {each['text']}"
        for each in record["ctxs"]
    ]


def talkative_model(folder, vocabulary):
    """Its answers depend on the passages, and end at different lengths."""
    family = FlanT5()
    model = family.random_model(5, **family.config(8, 32) | {"vocab_size": vocabulary})
    with torch.no_grad():
        model.lm_head.weight[128:] = 0  # with bytes for tokens, it then writes ASCII
        model.lm_head.weight[END] *= 2
    model.save_pretrained(folder)
    return family.load(folder)[0]


@pytest.fixture(scope="module")
def on_bytes(tmp_path_factory):
    """The arguments for a tiny model that reads bytes, and that model."""
    folder = tmp_path_factory.mktemp("on_bytes")
    settings = [f"model.from={folder}", "model.tokenizer=bytes", "data.train=a.jsonl"]
    return [DECK, *settings, "precision=fp32", "batch.size=2"], talkative_model(folder, 257)


def test_records_become_passages_and_answers(lockstep, on_bytes):
    ranked = [SKY | {"score": "0.5"}, SKY | {"score": -1}, SEA | {"score": 2}]
    records = [
        RECORD | {"answers": ["blue", "ultramarine"], "ctxs": ranked},
        RECORD | {"target": "teal", "ctxs": []},
    ]
    (lockstep.folder / "a.jsonl").write_text(json.dumps(records, indent=1))
    limits = ["fusion_qa.passages=2", "fusion_qa.answer_length=6", "data.max_length=42"]
    report = json.loads(lockstep("prepare", *on_bytes[0], *limits).stdout)
    assert (report["examples"], report["cut"]) == (2, 1)

    def rows(values, offsets):
        return [bytes(values[a:b].tolist()) for a, b in zip(offsets, offsets[1:], strict=False)]

    with h5py.File(next((lockstep.folder / report["folder"]).glob("*.h5"))) as shard:
        assert shard["groups"][:].tolist() == [0, 2, 3]
        assert rows(shard["tokens"], shard["offsets"][:]) == [
            b"question: Hue? title: Sea context: Wet.",
            b"question: Hue? title: Sky context: It is b",
            b"question: Hue?",
        ]
        assert bytes(shard["targets"][:].tolist()) == b"blue\1ultra\1teal\1"


def test_each_epoch_draws_an_answer_unless_there_is_a_target(lockstep, on_bytes):
    answers = {"answers": ["a", "bb", "ccc"]}
    write_lines(
        lockstep.folder / "a.jsonl", [RECORD | answers, RECORD | answers | {"target": "x" * 9}]
    )
    settings = ["train.steps=16", "schedule.warmup_steps=0", "data.valid=a.jsonl"]
    run = lockstep.train(*settings, "fusion_qa.passages=2", deck=on_bytes[0])
    assert set(run.column("targets")) == {10 + 2, 10 + 3, 10 + 4}
    assert run.evals[0]["targets"] == 10 + 2  # validation takes the first


@pytest.mark.parametrize(
    ("change", "field"),
    [({"ctxs": [SKY, {"title": "Sea"}]}, "ctxs[1].text"), ({"answers": []}, "answers")],
)
def test_a_malformed_record_is_named_or_skipped(lockstep, on_bytes, change, field):
    write_lines(lockstep.folder / "a.jsonl", [RECORD, RECORD | change, RECORD])
    assert f"a.jsonl: line 2: {field}: " in lockstep("train", *on_bytes[0], expect=2).stderr
    report = json.loads(lockstep("prepare", *on_bytes[0], "data.skip_bad=true").stdout)
    assert (report["examples"], report["skipped"]) == (2, 1)


def test_predict_gives_transformers_answers(lockstep, on_bytes):
    deck, model = on_bytes
    records = [{"id": 7, **RECORD}, {"question": "Is the sea dry?", "ctxs": [SEA]}]
    write_lines(lockstep.folder / "in.jsonl", records)
    texts = [*map(passage_texts, records), ["question: Why?"]]
    examples = [{"passages": [list(text.encode()) for text in each]} for each in texts]
    first, second, third = (
        bytes(ids).rstrip(b"\1").decode().strip() for ids in greedy_answers(model, examples, 50)
    )
    assert len({first, second, third}) == 3
    lines = lockstep("predict", *deck, "--input", "in.jsonl", ranks=2).stdout.split("\n")[:-1]
    assert list(map(json.loads, lines)) == [
        {"id": 7, "question": "Hue?", "answer": first},
        {"question": "Is the sea dry?", "answer": second},
    ]
    assert lockstep("predict", *deck, "--prompt", "Why?").stdout == third + "\n"


@pytest.mark.parametrize(
    ("program", "ranks", "settings"),
    [("lockstep", 1, []), ("lockstep", 3, ["memory.zero=3"]), ("simulator", 2, ["device=cuda"])],
)
def test_exact_match_counts_transformers_greedy_answers(request, program, ranks, settings):
    program = request.getfixturevalue(program)
    family = FlanT5()
    model = talkative_model(program.folder / "start", family.vocabulary)
    examples = family.examples(6, LENGTHS)
    answers = greedy_answers(model, examples)
    right = [number for number, answer in enumerate(answers) if answer[-1] == END][1:]
    assert len({len(answers[number]) for number in right}) > 3
    for number in right:
        examples[number]["answer"] = answers[number]
    family.write_shard(program.folder / "valid.h5", examples)
    deck = [TINY / "deck.yaml", "task=fusion_qa", "model.from=start", "data.valid=valid.h5"]
    result = program("eval", *deck, *family.settings, *settings, ranks=ranks)
    assert json.loads(result.stdout)["exact_match"] == len(right) / len(examples)


def test_dropout_is_where_transformers_has_it(lockstep):
    family = FlanT5()
    family.save(family.random_model(3, **family.config(8, 32)), lockstep.folder / "start")
    examples = family.examples(4, LENGTHS)
    trial = Trial(family, lockstep.folder / "start", examples, lockstep.folder, dropout=True)
    trial.check_steps(trial.train(lockstep, "model.dropout=null", "memory.recompute=block"))


def test_fp16_with_a_residual_stream_beyond_its_range(lockstep, simulator):
    family = T5()
    model = family.random_model(3, **family.config(8, 32)).eval()
    examples = family.examples(4, LENGTHS)
    outputs = []
    for stack in (model.encoder, model.decoder):
        layer = stack.block[-1].layer[-1].DenseReluDense.wo
        # Of one sign, since terms this large that cancel would magnify any rounding.
        layer.weight.data[0].abs_().mul_(5e4)
        layer.register_forward_hook(lambda _, __, out: outputs.append(out.abs().max()))
    family.loss(model, examples)
    assert min(outputs) > torch.finfo(torch.float16).max
    family.save(model, lockstep.folder / "start")
    trial = Trial(family, lockstep.folder / "start", examples, lockstep.folder, steps=3)
    trial.check_steps(trial.train(lockstep, "precision=fp16"), "fp16")
    trial.check_steps(trial.train(simulator, "precision=fp16", "device=cuda"), "fp16")


@pytest.mark.parametrize("precision", ["fp16", "bf16"])
def test_t5_base_with_100_passages_fits_a_16_gib_gpu(lockstep, precision):
    sizes = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
    transformers.T5Config(**sizes).save_pretrained(lockstep.folder / "base")
    settings = ["model.from=base", "device=cuda", f"precision={precision}", "memory.limit=16GiB"]
    plan = json.loads(lockstep("plan", DECK, *settings, "--json").stdout)
    assert plan["parameters"] == 222_903_552
    assert plan["micro_tokens"] >= 100 * 250
    assert plan["fits"] and plan["peak_bytes"] <= 16 * 2**30


def normalised(text):
    text = "".join(letter for letter in text.lower() if letter not in string.punctuation)
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())


@pytest.mark.slow
@pytest.mark.parametrize("family", [T5(), FlanT5()], ids=lambda family: family.name)
def test_pretrained_on_real_questions(lockstep, real_data, family):
    """In fp32 the metrics are transformers', and in fp16 training follows fp32."""
    records = json.loads((real_data / "qa" / "nq_fid_dev.json").read_text())[:8]
    for record in records:
        record["ctxs"] = sorted(record["ctxs"], key=lambda each: not each["isgold"])[:2]
    write_lines(lockstep.folder / "a.jsonl", records)
    name = family.pretrained[0]
    deck = [
        DECK,
        f"model.from={name}",
        "data.train=a.jsonl",
        "fusion_qa.passages=2",
        "batch.size=2",
    ]

    tokenizer, (model, _) = transformers.AutoTokenizer.from_pretrained(name), family.load(name)
    examples = [
        {
            "passages": [ids[:-1][:250] for ids in tokenizer(passage_texts(record))["input_ids"]],
            "answer": tokenizer(record["answers"][0])["input_ids"],
        }
        for record in records
    ]
    answers = tokenizer.batch_decode(greedy_answers(model, examples, 50), skip_special_tokens=True)
    right = [
        normalised(answer) in map(normalised, record["answers"])
        for answer, record in zip(answers, records, strict=True)
    ]
    theirs = reference.evaluate(family, model, examples) | {"exact_match": sum(right) / len(right)}
    ours = json.loads(lockstep("eval", *deck, "data.valid=a.jsonl", "precision=fp32").stdout)
    assert any(right) and not differences([ours], [theirs])

    recipe = ["train.steps=3", "schedule.warmup_steps=0", "loss_scale.initial=256"]
    wide, narrow = (lockstep.train(*recipe, f"precision={p}", deck=deck) for p in ("fp32", "fp16"))
    print(name, ours, theirs, wide.column("loss"), narrow.column("loss"), sep="\n")
    assert not any(narrow.column("skipped"))
    assert narrow.column("loss") == pytest.approx(wide.column("loss"), rel=1e-2)
