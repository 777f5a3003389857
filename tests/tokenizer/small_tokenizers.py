"""A small tokenizer of each published form, trained on awkward text and saved into a folder."""

import functools
import io
import json

import sentencepiece
from tokenizer.awkward_text import LINES, scrambled_lines
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, trainers
from tokenizers.implementations import BertWordPieceTokenizer

# Llama 3's. Qwen's takes one digit at a time.
PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Some of the awkward text stays unknown.
CORPUS = LINES[:8] * 3 + [line[::3] for line in scrambled_lines(60)]


def write_config(folder, **config):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


@functools.cache
def sentencepiece_model(**options):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_writer=model,
        vocab_size=700,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return model.getvalue()


def unsplit_bpe(special=()):
    """Its merges cross every kind of boundary, so its ids show where words were split."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2500,
        special_tokens=list(special),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(LINES[:-1] * 2 + scrambled_lines(600, "\r\n\n 1S'"), trainer)
    return tokenizer


def bert(folder, **options):
    write_config(folder, tokenizer_class="BertTokenizer", **options)
    tokenizer = BertWordPieceTokenizer(lowercase=options.get("do_lower_case", True))
    tokenizer.train_from_iterator(CORPUS, vocab_size=600, show_progress=False)
    tokenizer.save_model(str(folder))


def byte_level(folder, model_type, special):
    write_config(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
    unsplit_bpe(special).model.save(str(folder))


def from_sentencepiece(folder, name, file, config=None, **options):
    write_config(folder, tokenizer_class=name, **config or {})
    (folder / file).write_bytes(sentencepiece_model(**options))


def llama3(folder):
    special = ["<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"]
    write_config(
        folder,
        tokenizer_class="PreTrainedTokenizerFast",
        bos_token=special[0],
        eos_token=special[3],
    )
    tokenizer = unsplit_bpe()
    tokenizer.model.ignore_merges = True
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(PATTERN), "isolated"), tokenizer.pre_tokenizer]
    )
    tokenizer.add_special_tokens(special)
    tokenizer.save(str(folder / "tokenizer.json"))


def llama2(folder, **config):
    options = {"model_type": "bpe", "byte_fallback": True, "normalization_rule_name": "identity"}
    from_sentencepiece(folder, "LlamaTokenizer", "tokenizer.model", config, **options)


FORMS = {
    "bert": bert,
    "bert-cased": lambda folder: bert(folder, do_lower_case=False, tokenize_chinese_chars=False),
    "roberta": lambda folder: byte_level(
        folder, "roberta", ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    ),
    "qwen2": lambda folder: byte_level(folder, "qwen2", ["<|endoftext|>"]),
    "llama3": llama3,
    "llama2": llama2,
    "llama2-legacy": lambda folder: llama2(folder, legacy=True),
    "xlm-roberta": lambda folder: from_sentencepiece(
        folder, "XLMRobertaTokenizer", "sentencepiece.bpe.model"
    ),
    "t5": lambda folder: from_sentencepiece(
        folder, "T5Tokenizer", "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1
    ),
    "xlnet": lambda folder: from_sentencepiece(
        folder, "XLNetTokenizer", "spiece.model", control_symbols="<cls>,<sep>,<pad>,<mask>"
    ),
}
