"""Text that tokenizers get wrong, and a small tokenizer that `tokenizers` trains on it."""

import random

from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

END = "<|endoftext|>"
LINES = [
    "",
    " ",
    "Ranks march in step; none waits for ever.",
    "it's IT'S we'll they'd 're'' 'tis o'clock ’s",
    "  two spaces,   three,\ttab \t mixed \x0b\x0c and trailing   ",
    "no\u00a0break\u2003em\u3000wide\u0085next\u2028line\u180evowel\u200bzero\x1cfile\ufeffmark",
    "1234567 3.14 1e-5 ½ Ⅷ ٣٤ x² 10,000th",
    "naïve nai\u0308ve Ångström İstanbul ǅ ß",
    "Шаг в ногу. 步调一致。足並みを揃える 보조를 맞추다 خطوة कदम ก้าว",
    "👩‍👩‍👧 🇫🇷 👍🏽 1️⃣ \U0001fae9 \U0010ffff \ue000",
    "new in Unicode 15 and 16: a\U00031350b a\U000105c0b 1\U00010d40 a\ua7cbb",
    "control \x00\x01\x1b[0m\x7f and a lone\rreturn",
    f"{END}{END} a {END}b <|endoftext| <mask>  x  <mask> <sep>  y <se<sep>p> [tag][tag]s",
    "a" * 3000 + " " + "-=" * 1000,
]


def scrambled_lines(count: int, frequent: str = "") -> list[str]:
    generator = random.Random(0)
    atoms = [*"".join(LINES[:-1]).replace("\r", ""), END, "<mask>", "<sep>", "[tag]", "'s", "  "]
    atoms += frequent * 30
    return ["".join(generator.choices(atoms, k=generator.randrange(40))) for _ in range(count)]


def train_tokenizer(add_prefix_space: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=2000,
        special_tokens=[END],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(LINES * 3 + scrambled_lines(300), trainer)
    return tokenizer
