"""Classification, tagging, text to text and preferences beside transformers, from raw records."""

import functools
import json
import re

import peft
import pytest
import torch
from check import differences
from harness import ROOT, mesh, slow
from safetensors.torch import load_file
from text_tasks import KINDS
from trial import Trial

ONE_OF_EACH = ["BertPairs", "RobertaTags", "T5Texts", "LlamaMessages"]
LEAN = ["memory.zero=3", "memory.recompute=block", "batch.micro_tokens=1"]

torch.set_num_threads(1)


@pytest.fixture(scope="module")
def trial_of(tmp_path_factory):
    @functools.cache
    def make(name):
        wider = {"T5Texts": {"num_heads": 4}, "Gpt2Preferences": {"n_embd": 32, "n_head": 4}}
        options = wider.get(name, {"hidden_size": 32, "num_attention_heads": 4})
        return Trial.of_random_model(KINDS[name](), tmp_path_factory.mktemp(name), **options)

    return make


def predictions(lockstep, trial, run, *words, **options):
    data = trial.deck[3].removeprefix("data.train=")
    done = lockstep("predict", run.output, "--input", data, *words, **options)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("name", KINDS)
def test_one_rank_and_three(lockstep, trial_of, name):
    trial = trial_of(name)
    for settings, ranks in ([], None), (LEAN, 3):
        run = trial.train(lockstep, *settings, ranks=ranks)
        trial.check_steps(run)
        trial.check_gradients(run)
        trial.check_export(run)


@pytest.mark.parametrize(
    "name", [slow("RobertaLists"), "BertTags", slow("T5Texts"), "Gpt2Preferences"]
)
def test_all_axes(lockstep, trial_of, name):
    trial = trial_of(name)
    run = trial.train(lockstep, *mesh(2, 2, 2), "memory.reuse=false", ranks=8)
    trial.check_steps(run)
    trial.check_gradients(run)
    trial.check_export(run)


@pytest.mark.parametrize(
    "name", ["RobertaLists", slow("LlamaScores"), slow("T5Texts"), "LlamaMessages"]
)
def test_fp16_on_the_simulator(simulator, trial_of, name):
    settings = ["device=cuda", "precision=fp16", "loss_scale.initial=64"]
    run = trial_of(name).train(simulator, *settings)
    assert not differences(run.steps[:4], trial_of(name).steps[:4], "fp16")


def test_beams_equal_transformers(lockstep, trial_of):
    trial = trial_of("T5Texts")
    run = trial.train(lockstep, "train.steps=20")
    model, seen = trial.family.load(run.output / "model")[0], set()
    file = run.output / "model" / "generation_config.json"
    given = json.loads(file.read_text())
    for options in (
        {"num_beams": 1},
        {"num_beams": 4, "length_penalty": 0.0},
        {"num_beams": 4, "length_penalty": 2.5, "early_stopping": "never"},
        {"num_beams": 2, "early_stopping": True, "no_repeat_ngram_size": 2, "min_length": 14},
        {"num_beams": 5, "repetition_penalty": 1.7},
    ):
        file.write_text(json.dumps(given | options))
        words = ["predict.beams=auto", f"model.from={file.parent}"]
        ours = [line["text"] for line in predictions(lockstep, trial, run, *words)]
        assert ours == trial.family.texts(model, trial.examples, **options), options
        seen.add(tuple(ours))
    assert len(seen) == 5


def test_predicted_labels_are_those_of_the_export(lockstep, trial_of):
    for name in ("BertPairs", "RobertaTags"):
        trial = trial_of(name)
        run, names = trial.train(lockstep), trial.family.names
        model = trial.family.load(run.output / "model")[0]
        assert model.config.id2label == dict(enumerate(names))
        lines = predictions(lockstep, trial, run, "data.max_length=32", ranks=2)
        assert [len(line.get("tags", "")) for line in lines] == [
            len(example.get("tokens", "")) for example in trial.examples
        ]
        line = lines[3]  # short enough that nothing is cut
        best = trial.family.scores(model, trial.examples[3:4])[0].softmax(-1).max(-1)
        assert line.get("tags", [line.get("label")]) == [names[i] for i in best.indices]
        shares = line["probabilities"]
        shares = shares if "tags" in line else [shares[line["label"]]]
        assert shares == pytest.approx(best.values.tolist(), abs=1e-5)


def test_a_head_is_kept_only_for_its_own_labels(lockstep, trial_of):
    trial = trial_of("BertPairs")
    model = trial.train(lockstep).output / "model"
    head = load_file(model / "model.safetensors")["classifier.weight"]
    for labels, kept in (["GOOD", "Bad", "fine"], True), (["cat", "dog", "eel"], False):
        (lockstep.folder / "a.csv").write_text(
            "text,label\n" + "".join(f"ba,{x}\n" for x in labels)
        )
        settings = [f"model.from={model}", "data.train=a.csv", "data.valid=null", "optimizer.lr=0"]
        again = trial.train(lockstep, *settings, "train.steps=1").output / "model"
        again = trial.family.load(again)[0]
        assert torch.equal(again.classifier.weight, head) == kept
        assert [*again.config.id2label.values()] == ([*trial.family.names] if kept else labels)


def test_preferences_keep_their_starting_model(lockstep, trial_of):
    trial = trial_of("Gpt2Preferences")
    whole = trial.train(lockstep, "schedule.name=constant")
    trial.train(lockstep, "schedule.name=constant", "train.steps=1", output="run")
    run = trial.train(lockstep, "schedule.name=constant", output="run")
    assert run.digest == whole.digest
    assert "scoring 1 batches" not in whole.stderr
    again = json.loads(lockstep("eval", run.output).stdout)
    assert again["margin"] == pytest.approx(run.evals[-1]["margin"], rel=1e-5) != 0


@pytest.mark.parametrize("name", ["BertPairs", "LlamaScores", "BertTags"])
def test_peft_loads_an_adapter_with_its_head(lockstep, trial_of, name):
    trial = trial_of(name)
    run = trial.train(lockstep, "lora.rank=2", "export.merge=false")
    assert not (run.output / "model").exists()
    base = trial.family.load(trial.deck[2].removeprefix("model.from="))[0]
    with torch.no_grad():
        model = peft.PeftModel.from_pretrained(base, run.output / "adapter")
        loss, count = trial.family.loss(model, trial.examples)
    assert run.evals[0]["loss"] == pytest.approx(loss.item() / count, rel=5e-5)


def test_frozen_parameters(lockstep, tmp_path):
    patterns = {"embeddings": "embeddings", "layer.0": r"layer\.0\.", "self.key": r"self\.key"}

    class Frozen(KINDS["BertPairs"]):
        def load(self, folder):
            model, unexpected = super().load(folder)
            for name, parameter in model.named_parameters():
                parameter.requires_grad = not re.search("|".join(patterns.values()), name)
            return model, unexpected

    trial = Trial.of_random_model(Frozen(), tmp_path)
    freeze = f"model.freeze=[{', '.join(patterns)}]"
    run = trial.train(lockstep, freeze, *LEAN, *mesh(pipeline=2), ranks=4)
    trial.check_steps(run)
    trial.check_export(run)

    before = load_file(tmp_path / "start" / "model.safetensors")
    run = trial.train(lockstep, freeze, "precision=bf16")
    after = load_file(run.output / "model" / "model.safetensors")
    for name, parameter in trial.trained.named_parameters():
        assert torch.equal(before[name], after[name]) != parameter.requires_grad, name
    assert "'layer.7' matches no" in trial.train(lockstep, "model.freeze=layer.7", expect=2).stderr
    assert "no parameter to train" in trial.train(lockstep, "model.freeze='*'", expect=2).stderr


@pytest.mark.parametrize("dtype", ["bf16", "fp16"])
def test_an_export_in_16_bits(lockstep, trial_of, dtype):
    trial, narrow = trial_of("BertTags"), {"bf16": torch.bfloat16, "fp16": torch.float16}[dtype]
    run = trial.train(lockstep, output="run")
    exact = load_file(run.output / "model" / "model.safetensors")
    trial.train(lockstep, f"export.dtype={dtype}", output="run")
    model = trial.family.model_class.from_pretrained(run.output / "model")
    assert model.dtype == narrow
    assert all(torch.equal(p, exact[name].to(narrow)) for name, p in model.named_parameters())
    lockstep("export", run.output, "again", "export.dtype=fp32")
    again = load_file(lockstep.folder / "again" / "model.safetensors")
    assert all(torch.equal(again[name], tensor) for name, tensor in exact.items())


@pytest.mark.parametrize(
    ("name", "titles"),
    [
        ("BertPairs", ["Confusion matrix", "Scores by class"]),
        ("RobertaTags", ["Scores by entity"]),
        ("T5Texts", ["Samples", "ba de. "]),
        ("LlamaMessages", ["Reward margins", "Validation margin"]),
    ],
)
def test_the_report(lockstep, trial_of, name, titles):
    run = trial_of(name).train(lockstep)
    lockstep("report", run.output)
    page = (run.output / "report.html").read_text()
    assert all(title in page for title in titles)
    table = json.loads((run.output / "evaluation.json").read_text())["tables"][-1]
    if table["counts"]:
        total = sum(int(cell) for row in table["rows"] for cell in row[1:])
        assert total == sum(len(example.get("tokens", "a")) for example in trial_of(name).examples)


USES = {
    "causal_lm": ("Gpt2Preferences", "text", "ba de ke"),
    "dialogue": ("Gpt2Preferences", "dialogue", ["ba de", "ke"]),
    "masked_lm": ("BertPairs", "text", "ba de ke " * 20),
    "extractive": ("BertPairs", "source", ["ba de", "ke"]),
    "fusion_qa": ("T5Texts", "question", "ba"),
    "chat": ("LlamaMessages", "prompt", "ba"),
}
NEW = {"preference": 3, "classification": 0, "tagging": 1, "seq2seq": 2}


@pytest.mark.parametrize("task", [*USES, *NEW])
def test_the_manual_uses_each_export(lockstep, trial_of, task, monkeypatch, capsys):
    name, field, value = USES.get(task) or (ONE_OF_EACH[NEW[task]], None, None)
    trial = trial_of(name)
    if field is None:
        trial.train(lockstep, output="run")
    else:
        rest = {"source_labels": [1, 0], "target": "ba", "ctxs": [], "completion": "de"}
        (lockstep.folder / "one.jsonl").write_text(json.dumps({field: value} | rest))
        settings = [f"task={task}", "data.train=one.jsonl", "data.max_dropped=1", "data.valid=null"]
        lockstep.train(deck=[trial.deck[0], trial.deck[2], *settings], output="run")
    section = (ROOT / "docs" / "exports.md").read_text().split(f"\n## {task}\n")[1]
    monkeypatch.chdir(lockstep.folder)
    exec(re.search(r"```python\n(.*?)```", section, re.S)[1], {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("name", ["Gpt2Numbers", "LlamaScores"])
def test_a_decoder_predicts_labels(lockstep, trial_of, name):
    trial = trial_of(name)
    run, text = trial.train(lockstep), trial.examples[0]["text"]
    (lockstep.folder / "texts.jsonl").write_text(json.dumps({"text": text}) + "\n")
    ours = json.loads(lockstep("predict", run.output, "--input", "texts.jsonl").stdout)
    model = trial.family.load(run.output / "model")[0]
    logits = trial.family.scores(model, trial.examples[:1])[0][0]
    if len(logits) == 1:
        assert ours["score"] == pytest.approx(logits.item(), abs=1e-4)
    else:
        assert ours["label"] == model.config.id2label[logits.argmax().item()]


@pytest.mark.parametrize(
    ("records", "setting", "message"),
    [
        ([{"label": "bad"}, {"label": "N/A"}], "train.seed=0", "the label is missing"),
        ([{"label": [0, 1]}, {"label": [1, 0]}], "train.seed=0", "lists both labels"),
        ([{"label": x, "hypothesis": "de"} for x in range(3)], "train.seed=0", "may be the pair"),
        (
            [{"label": x} for x in range(3)],
            "model.config.problem_type=regression",
            "labels read as",
        ),
    ],
)
def test_ambiguous_labels_are_refused(lockstep, trial_of, records, setting, message):
    lines = [json.dumps({"text": "ba"} | record) + "\n" for record in records]
    (lockstep.folder / "odd.jsonl").write_text("".join(lines))
    settings = ["data.train=odd.jsonl", "data.valid=null", setting]
    assert message in trial_of("BertPairs").train(lockstep, *settings, expect=2).stderr
