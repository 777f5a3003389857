"""Each metric against the package that people use for it, or against its definition."""

import itertools
import random
import re
import string

import pytest
import sacrebleu
from harness import ROOT
from nltk.stem.porter import PorterStemmer
from rouge_score.rouge_scorer import RougeScorer
from seqeval.metrics.sequence_labeling import get_entities

KINDS = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
WORDS = "the a ranks rank marching marched steps İt K2 naïve 3.14 was , \n skies sky"
STEMS = " s t y by hop fizz fil fall ow agr gener controll"
ENDINGS = """s ies sses ied eed ed ing ping y e ll at bl iz ational tional enci anci izer bli ally
entli eli ousli ization ation ator alism iveness fulness ousness aliti iviti biliti fully logy icate
ative alize iciti ical ful ness al ance ence er ic able ible ant ement ment ent ion sion ou ism ate
iti ous ive ize"""


def random_text(generator, most_sentences):
    count = generator.randint(0, most_sentences)
    return [
        " ".join(generator.choices(WORDS.split(" "), k=generator.randrange(9)))
        for _ in range(count)
    ]


def expect_same_rouge(probe, pairs):
    scorer = RougeScorer(KINDS, use_stemmer=True)
    answers = probe(*({"rouge": summary, "reference": reference} for summary, reference in pairs))
    for (summary, reference), ours in zip(pairs, answers, strict=True):
        theirs = scorer.score("\n".join(reference), "\n".join(summary))
        assert ours == pytest.approx([theirs[kind].fmeasure for kind in KINDS], abs=1e-12)


def test_stems(probe):
    stems, endings = STEMS.split(" "), ENDINGS.split()
    words = {"".join(parts) for parts in itertools.product(stems, endings, ["", *endings[:11]])}
    words |= {*re.findall("[a-z0-9]+", (ROOT / "README.md").read_text()), *PorterStemmer().pool}
    stemmer, words = PorterStemmer(), sorted(words)
    for word, ours in zip(words, probe(*({"stem": word} for word in words)), strict=True):
        assert ours == stemmer.stem(word), word


def test_rouge(probe):
    generator = random.Random(0)
    pairs = [(random_text(generator, 4), random_text(generator, 4)) for _ in range(400)]
    expect_same_rouge(probe, pairs)


@pytest.mark.slow
def test_rouge_on_real_text(probe, real_data):
    lines = (real_data / "text" / "wikitext2_valid.txt").read_text().split("\n")
    paragraphs = [line.split(" . ") for line in lines if len(line) > 100]
    expect_same_rouge(probe, list(zip(paragraphs[::2], paragraphs[1::2], strict=False)))


class AnyScript:
    """Words for rouge-score: an ideograph, a Thai letter with its marks, or a run of others."""

    def tokenize(self, text):
        words = re.findall(r"[一-鿿]|[ก-ฮ][\u0e31-\u0e3a]*|[^\W一-鿿ก-ฮ]+\u0307?t?", text.lower())
        return [PorterStemmer().stem(w) if w.isascii() and len(w) > 3 else w for w in words]


def test_rouge_in_other_scripts(probe):
    scorer = RougeScorer(KINDS, tokenizer=AnyScript())
    pairs = [
        ("Чайки летели за ships 2 дня.", "ЧАЙКИ летели два дня за ship"),
        ("海鸥跟着ferry飞。", "海鸥在飞，ferry"),
        ("นกบินสูง", "นกกินปู"),
    ]
    answers = probe(*({"rouge": [summary], "reference": [wanted]} for summary, wanted in pairs))
    for (summary, wanted), ours in zip(pairs, answers, strict=True):
        theirs = scorer.score(wanted, summary)
        assert min(ours) > 0 and ours == pytest.approx([theirs[kind].fmeasure for kind in KINDS])


def test_greedy_labels(probe):
    scorer = RougeScorer(KINDS[:2], tokenizer=AnyScript())
    generator = random.Random(1)
    pairs = [(random_text(generator, 7), random_text(generator, 3)) for _ in range(40)]
    answers = probe(*({"label": document, "reference": wanted} for document, wanted in pairs))
    assert {sum(labels) for labels in answers} == {0, 1, 2, 3}
    for (document, wanted), labels in zip(pairs, answers, strict=True):

        def score(chosen, document=document, wanted=wanted):
            scores = scorer.score(" ".join(wanted), " ".join(document[i] for i in sorted(chosen)))
            return round(sum(kind.fmeasure for kind in scores.values()), 10)

        taken = set()
        for _ in range(3):
            taken = max([taken, *(taken | {i} for i in range(len(document)))], key=score)
        assert labels == [int(i in taken) for i in range(len(document))]


def test_trigram_blocking(probe):
    document = ["x a b c", "a  b\tc y ", "A b c", "a b", "d e f", "past the scores"]
    assert probe(
        {"pick": document, "scores": [1, 2, 0.5, 0.5, 0]},
        {"pick": document, "scores": [2, 1]},
    ) == [[1, 2, 3], [0]]


def test_exact_match(probe):
    def plain(text):
        text = "".join(c for c in text.lower() if c not in string.punctuation)
        return " ".join(re.sub(r"\b(a|an|the)\b", " ", text).split())

    atoms = ["a", "An", "THE", " ", " ", "\u00a0", "\x1c", "-", "$", "_", "’", "É", "é", "1"]
    generator = random.Random(0)
    texts = ["".join(generator.choices(atoms, k=generator.randrange(5))) for _ in range(9000)]
    texts += ["ΟΔΟΣ", "οδος", "x"]
    cases = [(texts[i], texts[i + 1 : i + 3]) for i in range(0, len(texts), 3)]
    want = [plain(text) in map(plain, answers) for text, answers in cases]
    assert 300 < sum(want) < 2700
    assert probe(*({"match": text, "answers": answers} for text, answers in cases)) == want


def test_bleu(probe):
    generator = random.Random(5)
    parts = [
        "the",
        "cat",
        "3.14",
        "1,000",
        "2-3",
        "a-b",
        "...",
        ",",
        ".",
        "&amp;",
        "&lt;b&gt;",
        "don't",
        "é",
        "\xa0",
        "-\n",
        "(x)",
    ]

    def text():
        count = generator.randrange(30)
        return "".join(
            generator.choice(parts) + generator.choice(" " * 3 + "_") for _ in range(count)
        ).replace("_", "")

    pairs = [(text(), [text() for _ in range(1 + i % 3)]) for i in range(300)]
    answers = probe(*({"bleu": own, "reference": references} for own, references in pairs))
    for (own, references), ours in zip(pairs, answers, strict=True):
        theirs = sacrebleu.corpus_bleu([own], [[each] for each in references]).score
        assert ours == pytest.approx(theirs, abs=1e-9), (own, references)
    assert sum(score > 0 for score in answers) > 200


def test_entities(probe):
    generator = random.Random(6)
    tags = ["O", *(f"{prefix}-{kind}" for prefix in "BIES" for kind in ("PER", "creative-work"))]
    sentences = [generator.choices(tags, k=generator.randrange(1, 12)) for _ in range(500)]
    for own, ours in zip(
        sentences, probe(*({"entities": each} for each in sentences)), strict=True
    ):
        assert ours == [[kind, first, last + 1] for kind, first, last in get_entities(own)], own
