"""The commands as a user meets them: text in, text out, and mistakes."""

import json
import math
import shutil

import pytest
from harness import TINY, Program, tiny_deck
from safetensors.numpy import load_file, save_file

SENTENCE = "ranks that march in step never wait. "
BYTE_DECK = """\
task: causal_lm
model:
  config: {n_positions: 48, n_embd: 64, n_head: 2, n_layer: 1}
  tokenizer: bytes
  dropout: 0
data: {train: text.txt, valid: text.txt}
batch: {size: 8}
optimizer: {lr: 0.005}
train: {steps: 300, eval_first: true}
precision: fp32
"""


@pytest.fixture(scope="module")
def trained(build, tmp_path_factory):
    """The arguments for a byte-level model that knows one sentence by heart."""
    lockstep = Program(build / "lockstep", tmp_path_factory.mktemp("trained"))
    (lockstep.folder / "text.txt").write_text(SENTENCE * 60)
    (lockstep.folder / "bytes.yaml").write_text(BYTE_DECK)
    run = lockstep.train(deck=["bytes.yaml"])
    assert [record["step"] for record in run.evals] == [0, 300]
    assert run.evals[0]["loss"] == pytest.approx(math.log(257), rel=0.02)
    return [lockstep.folder / "bytes.yaml", f"model.from={run.output / 'model'}"]


def test_a_new_model_learns_and_continues(lockstep, trained):
    result = lockstep("predict", *trained, "predict.max_tokens=20", "--prompt", "ranks that")
    assert result.stdout == SENTENCE[:30] + "\n"
    to_the_last_position = lockstep("predict", *trained, "--prompt", "ranks that")
    assert to_the_last_position.stdout == (SENTENCE * 2)[:48] + "\n"
    too_long = lockstep("predict", *trained, "--prompt", "x" * 48, expect=2)
    assert "48 tokens leave no room" in too_long.stderr


def test_the_simulator_continues_alike(simulator, trained):
    settings = ["device=cuda", "precision=fp16", "predict.max_tokens=12"]
    result = simulator("predict", *trained, *settings, "--prompt", "ranks that")
    assert result.stdout == SENTENCE[:22] + "\n"


def test_generating_replays_graphs(simulator, trained, tmp_path):
    settings = ["device=cuda", "predict.max_tokens=12", "--prompt", "ranks that"]
    result = simulator("predict", *trained, *settings, env={"LOCKSTEP_SIM_REPORT": str(tmp_path)})
    assert result.stdout == SENTENCE[:22] + "\n"
    assert json.loads((tmp_path / "rank-0.json").read_text())["graph_launches"] >= 10


def test_sampling_depends_on_the_seed_and_not_on_the_ranks(lockstep, trained):
    (lockstep.folder / "prompts.jsonl").write_text('{"prompt": "ranks"}\n\n{"text": "ranks"}\n' * 2)

    def sample(*settings, ranks=None):
        arguments = [*trained, "predict.temperature=5", *settings, "--input", "prompts.jsonl"]
        lines = lockstep("predict", *arguments, ranks=ranks).stdout.split("\n")[:-1]
        return [json.loads(line)["text"] for line in lines]

    texts = sample()
    assert len(set(texts)) == 4
    assert sample(ranks=3) == texts
    assert sample("train.seed=1") != texts
    assert sample("predict.top_k=1") == sample("predict.top_p=1e-6") == [(SENTENCE * 2)[5:48]] * 4


def test_noam(lockstep):
    run = lockstep.train("schedule={name: noam, warmup_steps: 4}", "optimizer.lr=1e-5")
    shape = [min(t**-0.5, t * 4**-1.5) for t in range(1, 9)]
    assert run.column("lr") == pytest.approx([1e-5 * 1e4 * 64**-0.5 * s for s in shape])


def test_warm_up_as_a_share_of_the_run(lockstep):
    run = lockstep.train("schedule.warmup_fraction=0.5", "optimizer.lr=1e-3")
    assert run.column("lr") == pytest.approx([1e-3 * s / 4 for s in (0, 1, 2, 3, 4, 3, 2, 1)])


def test_epochs_end_with_a_short_step(lockstep):
    run = lockstep.train("train.steps=null", "train.epochs=2", "data.shuffle=true")
    tokens = run.column("tokens")
    assert len(tokens) == 8 and sum(tokens[:4]) == sum(tokens[4:]) == 315
    assert tokens[:4] != tokens[4:]


def test_the_resolved_deck_gives_the_same_run(lockstep):
    run = lockstep.train("model.dropout=0.1")
    assert lockstep.train(deck=[run.output / "deck.yaml"]).digest == run.digest


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.config={model_type: bart}", "model_type: bart is not implemented"),
        ("model.config={add_cross_attention: true}", "add_cross_attention: true is not implem"),
        ("model.config={activation_function: mish}", "mish is not implemented"),
        ("model.config={n_layers: 1}", "n_layers: gpt2 has no such option"),
        ("model.config={n_head: 5}", "5 heads do not divide the width"),
        ("model.config={n_layer: 3}", "tensor transformer.h.2.ln_1.weight is missing"),
        ("model.config={tie_word_embeddings: false}", "tensor lm_head.weight is missing"),
        ("model.config={n_inner: 7}", "has the shape [64, 96], but the config calls for [64, 7]"),
        ("data.max_length=41", "41 is more than the model's 40 positions"),
        ("optimizer.lrr=1", "optimizer.lr"),
        ("data.valid=absent.txt", "absent.txt"),
        ("data.train=/dev/null", "/dev/null"),
        ("device=cuda", "device"),
        ("--rank=2", "--rank"),
    ],
)
def test_what_cannot_be_done_is_refused_once(lockstep, setting, message):
    run = lockstep.train(setting, ranks=2, expect=2, env={"CUDA_VISIBLE_DEVICES": ""})
    errors = [line for line in run.stderr.splitlines() if line.startswith("error: ")]
    assert len(errors) == 1 and message in errors[0]


def test_a_head_that_contradicts_the_config_is_refused(lockstep):
    shutil.copytree(TINY / "model", lockstep.folder / "model")
    file = lockstep.folder / "model" / "model.safetensors"
    weights = {name.removeprefix("transformer."): w for name, w in load_file(file).items()}
    save_file({**weights, "lm_head.weight": weights["wte.weight"]}, file)
    assert lockstep.train("model.from=model").digest == lockstep.train().digest
    save_file({**weights, "lm_head.weight": -weights["wte.weight"]}, file)
    assert "lm_head.weight differ" in lockstep.train("model.from=model", expect=2).stderr


def test_unused_tensors_are_named(lockstep):
    assert "no use for transformer.h.1." in lockstep.train("model.config={n_layer: 1}").stderr


def test_predict_asks_for_a_prompt(lockstep):
    assert "--prompt" in lockstep("predict", *tiny_deck(), expect=2).stderr
