"""The tasks that people fine-tune for, from raw records, as transformers and TRL compute them.

An example is a record. Metrics are those of scikit-learn, seqeval, rouge-score and sacrebleu.
"""

import copy
import json
import random

import sacrebleu
import seqeval.metrics
import sklearn.metrics
import torch
import transformers
from families import bert, gpt2, llama, t5
from reference import NO_LABEL, padded
from rouge_score.rouge_scorer import RougeScorer
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from torch.nn import functional

WORDS = [first + second for first in "bdklmst" for second in ("a", "e", "io", "u.")]
MAX_LENGTH = 24
CHATML = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def word_piece():
    letters = sorted(set("".join(WORDS)))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *WORDS[::4]]
    pieces += ["##" + letter for letter in letters]
    return transformers.BertTokenizer(vocab={piece: i for i, piece in enumerate(pieces)})


def byte_level(wraps=False, **roles):
    letters = sorted({*"".join(WORDS), *"userassistant", "Ġ", "Ċ"})
    merges = [("Ġ", letter) for letter in "bdklm"]
    pieces = ["<s>", "<pad>", "</s>", *letters, *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    if wraps:
        core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    roles |= {"bos_token": "<s>", "pad_token": "<pad>", "eos_token": "</s>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **roles)


class FromText:
    data_file = "data.jsonl"
    settings = (f"data.max_length={MAX_LENGTH}",)
    labels = {}  # config options

    def config(self, head_size, positions):
        return super().config(head_size, positions) | self.labels

    def save(self, model, folder):
        super().save(model, folder)
        self.tokenizer.save_pretrained(folder)

    def examples(self, seed, lengths):
        generator = random.Random(seed)
        return [
            self.record(i, lambda n=length: generator.choices(WORDS, k=n // 3 + 1), generator)
            for i, length in enumerate(lengths)
        ]

    def write_shard(self, path, examples):
        path.write_text("".join(json.dumps(example) + "\n" for example in examples))

    def encode(self, *texts, tokenizer=None, **options):
        options |= {"truncation": True, "max_length": MAX_LENGTH, "padding": True}
        return (tokenizer or self.tokenizer)(*texts, return_tensors="pt", **options)

    def outputs(self, model, examples):
        return self.scores(model, examples)[0]


class Classes(FromText):
    task = "classification"
    names = ("bad", "fine", "good")
    labels = {"num_labels": 3}
    pairs = False

    def record(self, number, words, generator):
        pair = {"text_pair": " ".join(words()[: 1 + number % 7])} if self.pairs else {}
        return {"text": " ".join(words()), **pair, "label": self.label(number, generator)}

    def label(self, number, generator):
        return self.names[::-1][number % len(self.names)]

    def wanted(self, label):
        return self.names.index(label)

    def run(self, model, examples):
        keys = ["text", "text_pair"][: 1 + self.pairs]
        inputs = self.encode(*([example[key] for example in examples] for key in keys))
        labels = torch.tensor([self.wanted(example["label"]) for example in examples])
        return model(**inputs, labels=labels), labels

    def scores(self, model, examples):
        output, labels = self.run(model, examples)
        return output.logits, labels

    def loss(self, model, examples):
        return self.run(model, examples)[0].loss * len(examples), len(examples)

    def metrics(self, model, examples):
        logits, right = self.scores(model, examples)
        pair = right, logits.argmax(-1)
        average = "binary" if len(self.names) == 2 else "macro"
        return {
            "accuracy": sklearn.metrics.accuracy_score(*pair),
            "f1": sklearn.metrics.f1_score(*pair, average=average),
            "macro_f1": sklearn.metrics.f1_score(*pair, average="macro"),
            "matthews": sklearn.metrics.matthews_corrcoef(*pair),
        }


class BertPairs(Classes, bert.Bert):
    model_class = transformers.BertForSequenceClassification
    tokenizer = word_piece()
    pairs = True


class Gpt2Numbers(Classes, gpt2.Gpt2):
    model_class = transformers.GPT2ForSequenceClassification
    tokenizer = byte_level()
    names = (0, 1)
    labels = {"num_labels": 2, "pad_token_id": 1}


class RobertaLists(Classes, bert.XlmRoberta):
    model_class = transformers.RobertaForSequenceClassification
    tokenizer = byte_level(wraps=True)
    labels = {"num_labels": 3, "problem_type": "multi_label_classification"}
    pairs = True

    def label(self, number, generator):
        return generator.sample(self.names, number % 4)

    def wanted(self, label):
        return [float(name in label) for name in self.names]

    def metrics(self, model, examples):
        logits, right = self.scores(model, examples)
        pair = right, logits > 0
        return {
            "accuracy": sklearn.metrics.accuracy_score(*pair),
            "f1": sklearn.metrics.f1_score(*pair, average="micro"),
            "macro_f1": sklearn.metrics.f1_score(*pair, average="macro"),
        }


class LlamaScores(Classes, llama.Llama):
    model_class = transformers.LlamaForSequenceClassification
    tokenizer = byte_level()
    labels = {"num_labels": 1, "pad_token_id": 1}

    def label(self, number, generator):
        return generator.uniform(-1, 2) if number else 1

    def wanted(self, label):
        return float(label)

    def metrics(self, model, examples):
        logits, right = self.scores(model, examples)
        return {"pearson": torch.stack([logits[:, 0], right]).double().corrcoef()[0, 1].item()}


class BertTags(FromText, bert.Bert):
    task = "tagging"
    model_class = transformers.BertForTokenClassification
    tokenizer = word_piece()
    names = ("O", "I-LOC", "B-LOC", "B-PER", "I-PER")  # the model's order, not the sorted one
    labels = {"id2label": dict(enumerate(names))}
    space = ""

    def record(self, number, words, generator):
        tokens = words()
        return {"tokens": tokens, "ner_tags": [self.names[WORDS.index(w) % 5] for w in tokens]}

    def tagged(self, model, examples):
        words = [[self.space + word for word in example["tokens"]] for example in examples]
        inputs = self.encode(words, is_split_into_words=True)
        labels = torch.full_like(inputs["input_ids"], NO_LABEL)
        for row, example in enumerate(examples):
            owners = inputs.word_ids(row)
            for word in set(owners) - {None}:
                labels[row, owners.index(word)] = self.names.index(example["ner_tags"][word])
        return model(**inputs).logits, labels

    def scores(self, model, examples):
        logits, labels = self.tagged(model, examples)
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    def guessed_tags(self, model, example):
        """Of every word: a long sentence takes several rows of whole words."""
        rows, room = [[]], MAX_LENGTH - 2
        for word in example["tokens"]:
            length = len(self.tokenizer.tokenize(self.space + word))
            if length > room:
                rows, room = [*rows, []], MAX_LENGTH - 2
            rows[-1].append(word)
            room -= length
        rows = [{"tokens": row, "ner_tags": ["O"] * len(row)} for row in rows]
        return [self.names[tag] for tag in self.scores(model, rows)[0].argmax(-1)]

    def metrics(self, model, examples):
        right = [example["ner_tags"] for example in examples]
        pair = right, [self.guessed_tags(model, example) for example in examples]
        names = ("accuracy", "f1", "precision", "recall")
        return {name: getattr(seqeval.metrics, f"{name}_score")(*pair) for name in names}


class RobertaTags(BertTags):
    model_class = transformers.RobertaForTokenClassification
    tokenizer = byte_level(wraps=True)
    space = " "


class T5Texts(FromText, t5.T5):
    task = "seq2seq"
    tokenizer = byte_level()
    labels = {"eos_token_id": 2, "pad_token_id": 1, "decoder_start_token_id": 1}
    settings = (*FromText.settings, "seq2seq.prefix=sum", "predict.beams=3")

    def record(self, number, words, generator):
        return {"source": " ".join(words()), "target": "ba de. " + " ".join(words()[:2])}

    def ids(self, texts, filler):
        rows = [[*ids[: MAX_LENGTH - 1], 2] for ids in self.tokenizer(texts)["input_ids"]]
        return padded(rows, filler)

    def inputs(self, examples):
        ids = self.ids(["sum" + example["source"] for example in examples], -1)
        return {"input_ids": ids.clamp(min=0), "attention_mask": ids >= 0}

    def scores(self, model, examples):
        labels = self.ids([example["target"] for example in examples], NO_LABEL)
        logits = model(**self.inputs(examples), labels=labels).logits
        return logits[labels != NO_LABEL], labels[labels != NO_LABEL]

    def texts(self, model, examples, **options):
        options = {"num_beams": 3, "max_new_tokens": MAX_LENGTH} | options
        rows = model.generate(**self.inputs(examples), **options)
        return [text.strip() for text in self.tokenizer.batch_decode(rows, True)]

    def metrics(self, model, examples):
        texts, targets = self.texts(model, examples), [example["target"] for example in examples]
        kinds = ["rouge1", "rouge2", "rougeL", "rougeLsum"]
        scores = list(map(RougeScorer(kinds, use_stemmer=True).score, targets, texts))
        return {
            **{kind: sum(s[kind].fmeasure for s in scores) / len(scores) for kind in kinds},
            "bleu": sacrebleu.corpus_bleu(texts, [targets]).score,
            "exact_match": None,
        }


class Gpt2Preferences(FromText, gpt2.Gpt2):
    task = "preference"
    tokenizer = byte_level()
    settings = ("data.max_length=32", "preference.beta=0.3")

    def random_model(self, seed, **options):
        model = super().random_model(seed, **options)
        self.start = copy.deepcopy(model).eval()
        return model

    def record(self, number, words, generator):
        texts = [" ".join(words()[:3]), "ba " + " ".join(words()), "ke " + " ".join(words()[:4])]
        return dict(zip(("prompt", "chosen", "rejected"), texts, strict=True))

    def prompt_and_whole(self, example, reply):
        prompt, own = self.tokenizer([example["prompt"], example[reply]])["input_ids"]
        return prompt, [*prompt, *own, 2]

    def likelihoods(self, model, examples, reply):
        prompts, rows = zip(*(self.prompt_and_whole(each, reply) for each in examples), strict=True)
        labels = [[NO_LABEL] * len(p) + row[len(p) :] for p, row in zip(prompts, rows, strict=True)]
        logits = model(padded(rows, 0)[:, :32]).logits[:, :-1].transpose(1, 2).double()
        labels = padded(labels, NO_LABEL)[:, 1:32]
        return -functional.cross_entropy(logits, labels, reduction="none").sum(1)

    def scores(self, model, examples):
        def difference(of):
            chosen, rejected = (self.likelihoods(of, examples, r) for r in ("chosen", "rejected"))
            return chosen - rejected

        return 0.3 * (difference(model) - difference(self.start).detach()), None

    def loss(self, model, examples):
        return -functional.logsigmoid(self.scores(model, examples)[0]).sum(), len(examples)

    def metrics(self, model, examples):
        margins = self.scores(model, examples)[0]
        return {"accuracy": (margins > 0).double().mean().item(), "margin": margins.mean().item()}


class LlamaMessages(Gpt2Preferences):
    model_class = transformers.LlamaForCausalLM
    tokenizer = byte_level(chat_template=CHATML)

    def config(self, head_size, positions):
        return llama.Llama().config(head_size, positions)

    def record(self, number, words, generator):
        prompt, *replies = super().record(number, words, generator).values()
        chosen, rejected = ([{"role": "assistant", "content": text}] for text in replies)
        prompt = [{"role": "user", "content": prompt[:5]}]
        return {"prompt": prompt, "chosen": chosen, "rejected": rejected}

    def prompt_and_whole(self, example, reply):
        def ids(messages, **options):
            return self.tokenizer.apply_chat_template(messages, **options)["input_ids"]

        prompt = example["prompt"]
        return ids(prompt, add_generation_prompt=True), ids(prompt + example[reply])


KINDS = {
    kind.__name__: kind
    for kind in (
        *(BertPairs, Gpt2Numbers, RobertaLists, LlamaScores, BertTags, RobertaTags),
        *(T5Texts, Gpt2Preferences, LlamaMessages),
    )
}
