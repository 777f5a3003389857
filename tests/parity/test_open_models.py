"""The families that are not `basic`, in the few runs that reach most: raw text through their own
tokenizers, packed, on a mesh. `-m slow` also gives them every test of the basic ones."""

import json
import random

import peft
import pytest
import reference
import text_tasks
import torch
import transformers
from check import TINY
from families.mixtures import Mixtral, Qwen3Moe
from families.open_decoders import Gemma3, Mistral, Phi3, Qwen35
from families.open_encoders import DistilBert, ModernBert
from harness import mesh
from safetensors.torch import load_file
from text_tasks import WORDS, BertTags, Classes
from trial import LENGTHS, Trial

LETTERS = sorted(set("".join(WORDS)))
ON_THE_SIMULATOR = ["device=cuda", "precision=fp16", "loss_scale.initial=256"]

torch.set_num_threads(1)


def tokenizer(kind, space, *specials):
    merges = [(space, letter) for letter in "bdklm"] + [("i", "o"), (space + "b", "a")]
    pieces = [*specials, space, *LETTERS, *map("".join, merges)]
    options = {"add_bos_token": True} if "<s>" in specials or "<bos>" in specials else {}
    return kind(vocab={piece: i for i, piece in enumerate(pieces)}, merges=merges, **options)


LLAMAS = tokenizer(transformers.LlamaTokenizer, "▁", "<unk>", "<s>", "</s>")
GEMMAS = tokenizer(transformers.GemmaTokenizer, "▁", "<eos>", "<pad>", "<bos>", "<unk>", "<mask>")
DECODERS = {
    Mistral: LLAMAS,
    Phi3: LLAMAS,
    Mixtral: LLAMAS,
    Gemma3: GEMMAS,
    Qwen35: tokenizer(transformers.Qwen3_5Tokenizer, "Ġ", "<|endoftext|>"),
    Qwen3Moe: tokenizer(transformers.Qwen2Tokenizer, "Ġ", "<|endoftext|>"),
}


def on_text(kind, folder, model=None):
    """Every step takes all documents, however they are packed."""
    family, own = kind(), DECODERS[kind]
    ids = {"bos_token_id": own.bos_token_id, "eos_token_id": own.eos_token_id}
    model = model or family.random_model(3, **family.config(8, 48) | ids)
    for part in (model, own):
        part.save_pretrained(folder / "start")
    generator = random.Random(4)
    texts = [" ".join(generator.choices(WORDS, k=length // 3 + 1)) for length in LENGTHS]
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    family.settings = [f"data.{key}={folder / 'texts.jsonl'}" for key in ("train", "valid")]
    family.settings += ["data.max_length=48"]
    examples = [{"tokens": [*ids, own.eos_token_id]} for ids in own(texts)["input_ids"]]
    return Trial(family, folder / "start", examples, folder, batch_size=len(texts))


@pytest.fixture(scope="module", params=DECODERS, ids=lambda kind: kind.__name__)
def trial(request, tmp_path_factory):
    return on_text(request.param, tmp_path_factory.mktemp("text"))


def test_text_on_a_mesh(lockstep, trial):
    settings = [*mesh(tensor=2, context=2), "memory.recompute=block", "train.check_every=1"]
    run = trial.train(lockstep, *settings, ranks=4)
    trial.check_steps(run)
    trial.check_gradients(run)
    trial.check_export(run)


def test_packed_documents_on_the_simulator(simulator, trial):
    run = trial.train(simulator, "device=cuda", "data.pack=true")
    assert run.evals[0]["examples"] < len(trial.examples)
    trial.check_steps(run)
    trial.check_gradients(run)


def test_generation(lockstep, trial):
    """It runs well past the window. Each new token reads keys, values and states from the cache."""
    (start,) = (word.removeprefix("model.from=") for word in trial.deck[1:] if "model.from" in word)
    model, own = trial.family.load(start)[0], DECODERS[type(trial.family)]
    banned = [*range(len(own), trial.family.vocabulary), *own.all_special_ids]
    prompts = ["ba de kio ba", "me"]
    wanted = []
    for prompt in prompts:
        ids = own(prompt, return_tensors="pt")
        row = model.generate(**ids, max_new_tokens=30, do_sample=False, suppress_tokens=banned)[0]
        wanted.append(own.decode(row, skip_special_tokens=True))
    transformers.GenerationConfig(suppress_tokens=banned).save_pretrained(start)
    (lockstep.folder / "prompts.txt").write_text("\n".join(prompts))
    settings = [
        f"model.from={start}",
        "predict.max_tokens=30",
        "data.train=null",
        "data.valid=null",
    ]
    ranks = 2 if isinstance(trial.family, Mixtral) else None
    settings += ["parallel.experts=2"] * bool(ranks)
    done = lockstep("predict", TINY / "deck.yaml", *settings, "--input", "prompts.txt", ranks=ranks)
    replies = map(json.loads, done.stdout.splitlines())
    assert [reply["prompt"] + reply["text"] for reply in replies] == wanted


class DistilBertClasses(Classes, DistilBert):
    model_class = transformers.DistilBertForSequenceClassification
    tokenizer = transformers.DistilBertTokenizer(vocab=text_tasks.word_piece().get_vocab())
    labels = {"num_labels": 3, "sinusoidal_pos_embds": True}
    pairs = True


class ModernBertMeans(Classes, ModernBert):
    model_class = transformers.ModernBertForSequenceClassification
    tokenizer = text_tasks.byte_level(wraps=True)
    labels = {"num_labels": 3, "classifier_pooling": "mean", "causal_mask": False}


class ModernBertTags(text_tasks.FromText, ModernBert):
    model_class = transformers.ModernBertForTokenClassification
    task, names, labels, space = BertTags.task, BertTags.names, BertTags.labels, " "
    tokenizer = text_tasks.byte_level(wraps=True)
    record, tagged = BertTags.record, BertTags.tagged
    scores, metrics, guessed_tags = BertTags.scores, BertTags.metrics, BertTags.guessed_tags


@pytest.mark.parametrize(
    "kind", [DistilBert, ModernBert, DistilBertClasses, ModernBertMeans, ModernBertTags]
)
def test_encoders(lockstep, simulator, kind):
    trial = Trial.of_random_model(kind(), lockstep.folder)
    run = trial.train(lockstep, *mesh(tensor=2), ranks=2)
    trial.check_steps(run)
    trial.check_gradients(run)
    trial.check_export(run)
    trial.check_steps(trial.train(simulator, *ON_THE_SIMULATOR), "fp16")


def test_sinusoidal_positions_of_a_new_model(lockstep):
    sizes = {"dim": 6, "n_heads": 1, "hidden_dim": 8, "n_layers": 1, "sinusoidal_pos_embds": True}
    config = transformers.DistilBertConfig(vocab_size=16, max_position_embeddings=40, **sizes)
    config.save_pretrained(lockstep.folder / "new")
    settings = ["task=classification", "model.from=new", "data.synthetic=true", "optimizer.lr=0"]
    run = lockstep.train(deck=[TINY / "deck.yaml", *settings, "train.steps=1"])
    ours = load_file(run.output / "model" / "model.safetensors")
    theirs = transformers.DistilBertModel(config).embeddings.position_embeddings.weight
    torch.testing.assert_close(ours["distilbert.embeddings.position_embeddings.weight"], theirs)


def gemma3_with_eyes(text):
    eyes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    eyes |= {"num_attention_heads": 1, "image_size": 8, "patch_size": 4}
    config = transformers.Gemma3Config(text_config=text, vision_config=eyes, mm_tokens_per_image=4)
    return transformers.Gemma3ForConditionalGeneration(config)


def qwen35_with_eyes(text):
    eyes = {"hidden_size": 8, "intermediate_size": 8, "depth": 1, "num_heads": 1}
    eyes |= {"out_hidden_size": text["hidden_size"], "patch_size": 2, "num_position_embeddings": 4}
    config = transformers.Qwen3_5Config(text_config=text, vision_config=eyes)
    return transformers.Qwen3_5ForConditionalGeneration(config)


@pytest.mark.parametrize(("kind", "make"), [(Gemma3, gemma3_with_eyes), (Qwen35, qwen35_with_eyes)])
def test_a_multimodal_folder(lockstep, monkeypatch, kind, make):
    torch.manual_seed(0)
    whole = make(kind().config(8, 48) | {"eos_token_id": DECODERS[kind].eos_token_id})
    monkeypatch.setattr(kind, "model_class", type(whole))
    trial = on_text(kind, lockstep.folder, whole)
    (lockstep.folder / "start" / "preprocessor_config.json").write_text("{}")
    run = trial.train(lockstep, "memory.zero=3", ranks=2)
    trial.check_steps(run)
    trial.check_export(run)
    lockstep("export", run.output, "again")
    before = load_file(lockstep.folder / "start" / "model.safetensors")
    others = [name for name in before if "language_model" not in name and "lm_head" not in name]
    assert len(others) > 10
    for folder in (run.output / "model", lockstep.folder / "again"):
        after = load_file(folder / "model.safetensors")
        assert all(torch.equal(before[name], after[name]) for name in others)
        assert (folder / "preprocessor_config.json").exists()


def test_adapters_pass_between_both_classes_of_qwen35(lockstep, monkeypatch):
    torch.manual_seed(0)
    whole = qwen35_with_eyes(Qwen35().config(8, 48) | {"eos_token_id": 0})
    monkeypatch.setattr(Qwen35, "model_class", type(whole))
    trial, start = on_text(Qwen35, lockstep.folder, whole), lockstep.folder / "start"

    def loss_of(model):
        return pytest.approx(
            reference.evaluate(trial.family, model.eval(), trial.examples)["loss"], rel=1e-5
        )

    options = {"init_lora_weights": False, "modules_to_save": ["embed_tokens"]}
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "in_proj_qkv"], **options)
    theirs = peft.get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(start), config)
    theirs.save_pretrained(lockstep.folder / "theirs")
    settings = ["model.from=theirs", "lora.rank=2", "train.steps=2", "train.eval_first=true"]
    run = trial.train(lockstep, *settings)
    assert run.evals[0]["loss"] == loss_of(theirs)
    for kind in (transformers.AutoModelForCausalLM, type(whole)):
        model = peft.PeftModel.from_pretrained(kind.from_pretrained(start), run.output / "adapter")
        assert run.evals[-1]["loss"] == loss_of(model), kind
    assert json.loads(lockstep("eval", run.output / "adapter").stdout)["loss"] == loss_of(model)


@pytest.mark.parametrize("kind", [*DECODERS, DistilBert, ModernBert])
def test_no_value_in_a_config_crashes(lockstep, kind):
    family, generator = kind(), random.Random(0)
    config = kind.model_class.config_class(**family.config(8, 48)).to_dict()
    deck = [TINY / "deck.yaml", f"task={family.task}", "model.from=."]
    refused = 0
    for key in generator.sample(sorted(config), 16):
        value = generator.choice([0, -1, 3, 1e30, "x", [], [1], {"x": 1}])
        (lockstep.folder / "config.json").write_text(json.dumps(config | {key: value}))
        done = lockstep("plan", *deck, expect=None)
        assert done.returncode in (0, 2), (key, value, done.stderr)
        refused += done.returncode == 2
    assert refused > 4
