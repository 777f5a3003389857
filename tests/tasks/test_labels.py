"""Where labels get their numbers, and what is said of records that cannot be learnt from."""

import json

import pytest

SIZES = "{hidden_size: 8, num_attention_heads: 2, num_hidden_layers: 1, intermediate_size: 8}"


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def table(*labels):
    return "text,label\n" + "".join(f"text {i},{label}\n" for i, label in enumerate(labels))


@pytest.fixture
def train(lockstep):
    (lockstep.folder / "deck.yaml").write_text(
        f"model: {{tokenizer: bytes, config: {SIZES}}}\ndata: {{max_length: 16}}\ndevice: cpu\n"
    )

    def run(task, name, content, *words, **options):
        (lockstep.folder / name).write_text(content)
        return lockstep.train(
            *words, deck=["deck.yaml", f"task={task}", f"data.train={name}"], **options
        )

    return run


def config_of(run):
    return json.loads((run.output / "model" / "config.json").read_text())


@pytest.mark.parametrize(
    ("labels", "words", "names", "problem"),
    [
        (["pos", " neg", "pos"], [], ["neg", "pos"], "single"),
        (["1.0", "0.0", "1"], [], ["0", "1"], "single"),
        (["True", "false"], [], ["false", "true"], "single"),
        (
            ["none", "None"],
            ["classification.labels=names", "classification.real_labels=None"],
            ["None", "none"],
            "single",
        ),
        ([2, 0], [], ["0", "1", "2"], "single"),
        ([1, -1], ["classification.labels=names"], ["-1", "1"], "single"),
        ([1, 0], ["model.config.id2label={0: cold, 1: hot}"], ["cold", "hot"], "single"),
        (["a", "b"], ["model.config.label2id={c: 0, b: 1, a: 2}"], ["c", "b", "a"], "single"),
        (["\"['b', 'a']\"", "[]", "c"], [], ["a", "b", "c"], "multi"),
        (['"[2, 0]"', "[1]"], [], ["0", "1", "2"], "multi"),
        ([3, 2.5], [], ["score"], "regression"),
        ([1999, 2004], ["classification.labels=scores"], ["score"], "regression"),
    ],
)
def test_labels_of_a_table(train, labels, words, names, problem):
    config = config_of(train("classification", "a.csv", table(*labels), *words))
    assert config["label2id"] == {name: i for i, name in enumerate(names)}
    assert config["problem_type"].startswith(problem)


def test_columns_beside_the_texts(train):
    def digest(heading, cells, *words):
        rows = f"{heading},label\n{cells},a\n{cells.upper()},b\n"
        return train("classification", "a.csv", rows, *words).digest

    metadata = (
        "id,created_at,label_text,lang,text",
        "x1,Mon Apr 06 PDT 2009 at noon,it is very good,en,why",
    )
    alone = digest("question,answer", "why,so", "data.columns.text=question")
    both = digest("question,answer", "why,so", "data.columns.text_pair=answer")
    assert digest(*metadata) == alone != both == digest("text,text_pair", "why,so")


def test_one_output_is_no_class(train):
    words = ["a.csv", table(3, 1), "model.config.num_labels=1"]
    assert "classification.labels=scores" in train("classification", *words, expect=2).stderr


@pytest.mark.parametrize(
    ("task", "config", "field", "wanted", "files"),
    [
        (
            "seq2seq",
            "{d_model: 8, d_ff: 8, num_layers: 1, num_heads: 1}",
            "source",
            "Tea?",
            [
                "a.csv:text,article,highlights\nx,Tea?,No",
                "b.tsv:Tea?\tNo",
                "c.csv:id,article\n1,Tea?",
            ],
        ),
        (
            "dialogue",
            "{n_embd: 8, n_head: 1, n_layer: 1}",
            "history",
            ["Hi", "Tea?"],
            ["a.csv:question,answer\nHi EOS Tea?,No", "b.txt:0.0 Hi EOS 1.0 Tea?\t1.0 No"],
        ),
    ],
    ids=["seq2seq", "dialogue"],
)
def test_predict_reads_the_tables_that_train_does(
    lockstep, train, task, config, field, wanted, files
):
    run = train(task, *files[0].split(":"), f"model.config={config}")
    for name, content in (file.split(":") for file in files):
        (lockstep.folder / name).write_text(content)
        done = lockstep("predict", run.output, "predict.max_tokens=1", "--input", name)
        assert json.loads(done.stdout)[field] == wanted, name


def test_prepared_shards_keep_the_names(lockstep, train):
    run = train("classification", "a.csv", table("b", "a", "b"))
    (shards,) = (run.output / "shards").glob("train-*")
    again = lockstep.train(deck=["deck.yaml", "task=classification", f"data.train={shards}"])
    assert again.digest == run.digest and config_of(again) == config_of(run)


CONLL = "In\tO\nOslo\tB-LOC\n\t\nAda\tB-PER\n"


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.tsv", "Word\tTag\n" + CONLL, []),
        ("a.txt", "-DOCSTART- -X- O\r\n\r\nIn IN O\r\nOslo NNP B-LOC\r\n\r\nAda NNP B-PER", []),
        (
            "a.conllu",
            "# text = In Oslo\n1\tIn\tO\t_\n2\tOslo\tB-LOC\t_\n\n1\tAda\tB-PER\t_\n",
            ["tagging.word_column=2", "tagging.tag_column=3"],
        ),
        ("a.csv", "tokens,tags\n\"['In', 'Oslo']\",\"['O', 'B-LOC']\"\n['Ada'],['B-PER']\n", []),
    ],
)
def test_sentences_as_people_save_them(lockstep, train, name, content, words):
    run = train("tagging", name, content, *words)
    assert run.digest == train("tagging", "clean.conll", CONLL).digest
    printed = lockstep("predict", run.output, "--input", name).stdout.splitlines()
    tokens = [json.loads(line)["tokens"] for line in printed]
    assert [words for words in tokens if words] == [["In", "Oslo"], ["Ada"]]


def test_a_prompt_is_split_into_words(lockstep, train):
    run = train("tagging", "a.conll", CONLL)
    printed = lockstep("predict", run.output, "--prompt", "“@ada's in St.-Lô, far far far away!”")
    words = [line.split("\t")[0] for line in printed.stdout.splitlines()]
    assert words == ["“", "@ada's", "in", "St.-Lô", ",", "far", "far", "far", "away", "!", "”"]


PAIR = {"prompt": "a", "chosen": "b", "rejected": "c"}


@pytest.mark.parametrize(
    ("task", "name", "content", "said"),
    [
        ("classification", "a.csv", table("a", "", "b"), "line 3: label: the label is missing"),
        ("classification", "a.csv", table(0, 1, "NaN"), "line 4: label: the label is missing"),
        ("classification", "a.csv", table("a", "NA"), "list it in classification.real_labels"),
        ("tagging", "a.conll", CONLL + "left\tNone\n", "list it in tagging.real_labels"),
        (
            "classification",
            "a.csv",
            "question,answer,label\nWhy?,So,a\n",
            "line 2: answer: it may be the pair",
        ),
        (
            "classification",
            "a.csv",
            "text,gist,label\nx,It is all wet,a\n",
            "line 2: gist: it may be the pair",
        ),
        ("classification", "a.csv", table(0, -1, 1), "line 3: the label '-1' is no class number"),
        (
            "classification",
            "a.csv",
            table(0, 1, "unsure"),
            "line 4: the label 'unsure' is a name among",
        ),
        ("classification", "a.csv", table("Hot", "hot"), "line 3: the label 'hot' differs only"),
        ("classification", "a.csv", table(1.0, 4.0), "line 3: the label '4.0' could be a class"),
        ("classification", "a.csv", table(0.5, "high"), "line 3: its label 'high' is no score"),
        ("classification", "a.csv", table("a", "a"), "line 2: all labels are 'a'"),
        ("classification", "a.csv", table('"[0, 1, 0]"'), "line 2: label: it has '0' twice"),
        (
            "tagging",
            "a.jsonl",
            lines({"tokens": ["a"], "tags": ["O"]}, {"tokens": ["a", "b"], "tags": ["O"]}),
            "line 2: it has 2 words, but 1 tags",
        ),
        ("tagging", "a.conll", CONLL + "left\n", "'left' lacks a tag"),
        ("seq2seq", "a.jsonl", lines({"source": "a"}), "line 1: target: missing"),
        (
            "preference",
            "a.jsonl",
            lines(PAIR, PAIR | {"prompt": "a" * 20}),
            "line 2: its two replies are equal once cut",
        ),
    ],
)
def test_refusals(train, task, name, content, said):
    words = ["model.config.model_type=llama"] * (task == "preference")
    words += ["model.config={d_model: 8, d_ff: 8, num_layers: 1}"] * (task == "seq2seq")
    message = train(task, name, content, *words, expect=2).stderr
    assert f"{name}: " in message and said in message, message


def test_a_label_that_only_validation_has(lockstep, train):
    (lockstep.folder / "v.csv").write_text(table(0, 1))
    message = train("classification", "a.csv", table(0, 2), "data.valid=v.csv", expect=2).stderr
    assert "v.csv: line 3: it has the label '1', which data.train lacks" in message
