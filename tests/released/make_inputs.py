"""Writes the raw files and tokenizers of the fixtures: make_inputs.py NEW_FOLDER.

The committed ones are never made again: the trainers of tokenizers do not repeat themselves, and
the recorded digests are of those very files. For a new case, copy over only what is new.
"""

import contextlib
import gzip
import io
import json
import random
import sys
import tempfile
from pathlib import Path

import sentencepiece
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as split

WHO = ["The otter", "A baker", "Our pilot", "Zoë", "The miller"]
DID = ["rows", "mends", "paints", "sells", "counts"]
WHAT = ["a boat", "12 nets", "the café", "red kites", "305 jars"]
# Something for each normalizer and splitter to act on.
ODD = "  She'LL say ``ﬁne''  at 12345, e\u0301h?\t水車 Ａ\x07 <mask> <tool> otter!\r\n\n"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHATML_TEMPLATE = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\\n' + m.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
)
LLAMA3_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '<|start_header_id|>' + m.role + "
    "'<|end_header_id|>\\n\\n' + m.content | trim + '<|eot_id|>' }}{% endfor %}"
)
DRAW = random.Random(0)


def sentences(count):
    return [" ".join(DRAW.choice(words) for words in (WHO, DID, WHAT)) + "." for _ in range(count)]


CORPUS = [*sentences(60), "question: Who? title: context: system user assistant 12345"]


def lines(items):
    return "".join(f"{item}\n" for item in items)


def json_lines(records):
    return lines(json.dumps(record, ensure_ascii=False) for record in records)


def question(number):
    texts = sentences(1 + number % 3)
    passages = [
        {"title": WHO[i], "text": text, "score": i * number % 4} for i, text in enumerate(texts)
    ]
    record = {"id": number, "question": "Who?", "answers": WHO[number % 4 :][:2], "ctxs": passages}
    return {**record, "target": texts[0]} if number == 5 else record


def conversation(number):
    roles = ["system"] * (number % 3 == 0) + ["user", "assistant"] * (1 + number % 2)
    messages = [{"role": role, "content": sentences(1)[0]} for role in roles]
    if number == 1:
        messages[1]["weight"] = 0
    return {"messages": messages}


def raw_files():
    talks = [sentences(2 + i % 3) for i in range(8)]
    documents = [sentences(3 + i % 3) for i in range(10)]
    labels = [[int(j == i % 3) for j in range(len(each))] for i, each in enumerate(documents)]
    labelled = list(zip(documents, labels, strict=True))
    return {
        "text.txt": lines(sentences(30)),
        "odd.txt": ODD + lines(sentences(4)) + ODD,
        "text.jsonl": json_lines({"text": " ".join(sentences(1 + 2 * i))} for i in range(5)),
        "damaged.jsonl": lines(['{"text": "Zoë rows."}', '{"text": 7}', '{"text": "A boat."}']),
        "dialogue.json": json_lines({"dialogue": [{"text": t} for t in talk]} for talk in talks),
        "eou.txt": lines(" __eou__ ".join(talk) + " __eou__" for talk in talks),
        "replies.tsv": lines(f"0.0 {' EOS '.join(talk[:-1])}\t{talk[-1]}" for talk in talks),
        "turns.txt": lines(lines(talk) for talk in talks),
        "scitldr.jsonl": json_lines(
            {"source": each, "source_labels": marks, "target": each[:2]} for each, marks in labelled
        ),
        "unlabelled.jsonl": json_lines({"source": each, "target": each[1:2]} for each in documents),
        "transformersum.json": json.dumps(
            [
                {"src": [s.split() for s in each], "labels": marks, "tgt": "<q>".join(each[:2])}
                for each, marks in labelled[:4]
            ]
        ),
        "features.jsonl": json_lines(
            {
                "input_ids": [2, 10 + i, 3, 2, 20 + i, 3],
                "token_type_ids": [0, 0, 0, 1, 1, 1],
                "sent_rep_token_ids": [0, 3],
                "labels": [i % 2, 1],
            }
            for i in range(3)
        ),
        "questions.jsonl": json_lines(map(question, range(10))),
        "messages.jsonl": json_lines(map(conversation, range(10))),
        "completions.jsonl": json_lines({"prompt": t[0], "completion": t[1]} for t in talks),
        "prompts.txt": lines(" ".join(sentences(count)) for count in (1, 2)),
        "masked.txt": "Zoë [MASK] a boat.\n",
        "masked-roberta.txt": "Zoë <mask> a boat.\n",
    }


def sentencepiece_model(vocab_size=90, **options):
    model = io.BytesIO()
    # The usual rules take 240 kB. The model stores this file's path, so it is relative.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("rules.tsv").write_text("FB01\t66 69\nFF21\t41\n9\t20\n")
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=model,
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            character_coverage=1,
            normalization_rule_tsv="rules.tsv",
            minloglevel=2,
            **options,
        )
    return model.getvalue()


def trained(model, special, **options):
    """Merges cross the ends of words, so that ids show where a splitter put those."""
    tokenizer = Tokenizer(model)
    if "initial_alphabet" in options:
        tokenizer.pre_tokenizer = split.ByteLevel(add_prefix_space=False, use_regex=False)
    trainer = trainers.BpeTrainer(special_tokens=special, show_progress=False, **options)
    tokenizer.train_from_iterator([*CORPUS, *["12345"] * 60], trainer)
    return tokenizer


def byte_bpe(*special, **options):
    alphabet = split.ByteLevel.alphabet()
    return trained(models.BPE(**options), list(special), initial_alphabet=alphabet, vocab_size=295)


def character_bpe(**options):
    return trained(models.BPE(unk_token="<unk>", **options), ["<unk>", "</s>"], vocab_size=70)


def word_list():
    letters = sorted(set("".join(CORPUS) + "".join(CORPUS).lower()) - {" "})
    words = sorted({word for text in WHO + DID + WHAT for word in text.split()} - set(letters))
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    return special + letters + [f"##{letter}" for letter in letters] + words


def whole(tokenizer, splitters, normalizers=(), added=()):
    tokenizer.pre_tokenizer = split.Sequence(splitters) if len(splitters) > 1 else splitters[0]
    if normalizers:
        tokenizer.normalizer = norm.Sequence(normalizers)
    tokenizer.add_tokens(list(added))
    return {"tokenizer.json": tokenizer.to_str()}


def vocab_and_merges(tokenizer):
    model = json.loads(tokenizer.to_str())["model"]
    merges = lines(["#version: 0.2", *map(" ".join, model["merges"])])
    return {"vocab.json": json.dumps(model["vocab"], ensure_ascii=False), "merges.txt": merges}


def tokenizers():
    """By name: the files, the class in tokenizer_config.json, and its other keys."""
    end = "<|endoftext|>"
    chatml = [end, "<|im_start|>", "<|im_end|>"]
    llama3 = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    words = split.ByteLevel(add_prefix_space=False)
    only_bytes = split.ByteLevel(add_prefix_space=False, use_regex=False)
    qwen_words = split.Split(Regex(LLAMA3.replace("{1,3}", "")), "isolated")
    marks = split.Metaspace()
    plain = "PreTrainedTokenizerFast"

    t5 = sentencepiece_model(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    proto = sentencepiece_model_pb2.ModelProto.FromString(t5)
    character_map = norm.Precompiled(proto.normalizer_spec.precompiled_charsmap)
    xlnet = {"spiece.model": sentencepiece_model(control_symbols="<cls>,<sep>,<pad>,<mask>")}
    llama2 = {
        "tokenizer.model": sentencepiece_model(
            330, model_type="bpe", byte_fallback=True, user_defined_symbols="<tool>"
        )
    }
    bert = {"vocab.txt": lines(word_list())}

    def unigram(**options):
        return Tokenizer(models.Unigram([(p.piece, p.score) for p in proto.pieces], 2, **options))

    def word_piece(**options):
        ids = {word: i for i, word in enumerate(word_list())}
        return Tokenizer(models.WordPiece(ids, unk_token="[UNK]", **options))

    added = [
        AddedToken("<mask>", lstrip=True, special=True),
        AddedToken("<tool>", rstrip=True, normalized=False),
        AddedToken("otter", normalized=True),
    ]
    return {
        "gpt2": (whole(byte_bpe(end), [words]), "GPT2Tokenizer", {"eos_token": end}),
        "gpt2-files": (vocab_and_merges(byte_bpe(end)), "GPT2Tokenizer", {}),
        "gpt2-prefix-space": (whole(byte_bpe(end), [split.ByteLevel()]), "GPT2Tokenizer", {}),
        "gpt2-added": (whole(byte_bpe(end), [words], added=added), "GPT2Tokenizer", {}),
        "roberta-files": (
            vocab_and_merges(byte_bpe("<s>", "<pad>", "</s>", "<unk>", "<mask>")),
            "RobertaTokenizer",
            {},
        ),
        "llama3": (
            whole(
                byte_bpe(*llama3, ignore_merges=True),
                [split.Split(Regex(LLAMA3), "isolated"), only_bytes],
            ),
            plain,
            {"bos_token": llama3[0], "eos_token": llama3[3], "chat_template": LLAMA3_TEMPLATE},
        ),
        "qwen2": (
            whole(byte_bpe(*chatml), [qwen_words, only_bytes], [norm.NFC()]),
            "Qwen2Tokenizer",
            {"eos_token": chatml[2], "chat_template": CHATML_TEMPLATE},
        ),
        "qwen2-files": (vocab_and_merges(byte_bpe(end)), "Qwen2Tokenizer", {}),
        "smollm2": (whole(byte_bpe(*chatml), [split.Digits(True), words]), "GPT2Tokenizer", {}),
        "each-digit": (whole(byte_bpe(end), [split.Digits(True), words]), plain, {}),
        "digit-runs": (whole(byte_bpe(end), [split.Digits(False), only_bytes]), plain, {}),
        "llama2-model": (llama2, "LlamaTokenizer", {}),
        "llama2-model-legacy": (llama2, "LlamaTokenizer", {"legacy": True}),
        "character-bpe": (
            whole(
                character_bpe(fuse_unk=True, byte_fallback=True),
                [split.Metaspace(prepend_scheme="never", split=False)],
                [norm.Prepend("▁"), norm.Replace(" ", "▁")],
            ),
            plain,
            {"eos_token": "</s>"},
        ),
        "character-bpe-first": (
            whole(character_bpe(), [split.Metaspace(prepend_scheme="first")]),
            plain,
            {},
        ),
        "bert-uncased": (bert, "BertTokenizer", {}),
        "bert-cased": (
            {**bert, "added_tokens.json": json.dumps({"<tool>": len(word_list())})},
            "BertTokenizer",
            {"do_lower_case": False, "tokenize_chinese_chars": False},
        ),
        "word-piece": (
            whole(
                word_piece(max_input_chars_per_word=6),
                [split.BertPreTokenizer()],
                [norm.BertNormalizer()],
                added,
            ),
            plain,
            {},
        ),
        "t5-model": ({"spiece.model": t5}, "T5Tokenizer", {"extra_ids": 4}),
        "t5": (whole(unigram(), [marks], [character_map]), "T5Tokenizer", {}),
        "xlnet-model": (xlnet, "XLNetTokenizer", {}),
        "xlnet-model-lower": (xlnet, "XLNetTokenizer", {"do_lower_case": True}),
        "xlm-roberta-model": (
            {"sentencepiece.bpe.model": sentencepiece_model()},
            "XLMRobertaTokenizer",
            {},
        ),
        "unigram-nfkc": (
            whole(
                unigram(byte_fallback=True),
                [marks],
                [norm.NFKC(), norm.Strip(), norm.Replace(Regex(" {2,}"), " ")],
            ),
            plain,
            {},
        ),
        "unigram-nfd": (
            whole(
                unigram(),
                [split.WhitespaceSplit(), marks],
                [norm.NFD(), norm.StripAccents(), norm.Lowercase()],
            ),
            plain,
            {},
        ),
    }


def write(folder, files):
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def main():
    folder = Path(sys.argv[1])
    files = raw_files()
    files["text.txt.gz"] = gzip.compress(files["text.txt"].encode(), mtime=0)
    write(folder / "data", files)
    for name, (files, kind, keys) in tokenizers().items():
        config = json.dumps({"tokenizer_class": kind, **keys}) + "\n"
        write(folder / "tokenizers" / name, {**files, "tokenizer_config.json": config})


if __name__ == "__main__":
    main()
