"""`lockstep report`: the page is parsed, and its curves are read back through their axes."""

import fcntl
import json
import math
import re
import shutil
import xml.etree.ElementTree as ET
from html.parser import HTMLParser

import pytest
from harness import Program

SETTINGS = ["precision=fp16", f"loss_scale.initial={2**21}", "train.eval_every=2"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.html, self.tags, self.attributes, self.texts = path.read_text(), set(), set(), []
        self.feed(self.html)
        figures = map(ET.fromstring, re.findall("<figure>.*?</figure>", self.html, re.DOTALL))
        self.figures = {figure.findtext("figcaption"): figure for figure in figures}

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts.append(text)

    def figure(self, title):
        return next(each for name, each in self.figures.items() if name.startswith(title))

    def series(self, title):
        return {group.findtext("title"): group for group in self.figure(title).iter("g")}

    def value_at(self, title, axis, pixel):
        """As a reader finds it, from the first and last labels of a linear axis."""
        labels = self.figure(title).findall(f".//text[@class='{axis}']")
        (p, u), (q, v) = [(float(t.get(axis)), float(t.text)) for t in (labels[0], labels[-1])]
        return u + (float(pixel) - p) / (q - p) * (v - u)

    def curve(self, title, name):
        corners = self.series(title)[name].find("polyline").get("points").split()
        pixels = [corner.split(",") for corner in corners]
        return {
            round(self.value_at(title, "x", x)): self.value_at(title, "y", y) for x, y in pixels
        }

    def marked_steps(self, title, name):
        return [int(path[0].text.split()[-1]) for path in self.series(title)[name].iter("path")]


def report(lockstep, *runs):
    path = lockstep.folder / lockstep("report", *runs).stdout.removesuffix("\n")
    assert path == lockstep.folder / runs[0] / "report.html"
    return Page(path)


@pytest.fixture(scope="module")
def resumed(build, tmp_path_factory):
    lockstep = Program(build / "lockstep", tmp_path_factory.mktemp("resumed"))
    lockstep.train(*SETTINGS, "train.steps=3", ranks=2, output="run")
    return lockstep.train(*SETTINGS, ranks=3, output="run")


def test_the_plots_show_the_records(lockstep, resumed):
    page = report(lockstep, resumed.output)
    for name, records in ("training", resumed.steps), ("validation", resumed.evals):
        losses = {record["step"]: record["loss"] for record in records}
        assert page.curve("Loss", name) == pytest.approx(losses, abs=0.003)
    rates = {record["step"]: record["lr"] for record in resumed.steps}
    assert page.curve("Learning rate", "lr") == pytest.approx(rates, abs=3e-6)

    skipped = [record["step"] for record in resumed.steps if record["skipped"]]
    assert skipped and page.marked_steps("Loss scale", f"{len(skipped)} skipped") == skipped
    for title in "Validation accuracy", "Validation perplexity", "Gradient norm", "Throughput":
        assert page.marked_steps(title, "restart") == [3]
    for title in "Time per rank", "Memory per rank":
        assert list(page.curve(title, "rank 2")) == [4, 5, 6, 7, 8]
    assert {"finished", "8 of 8", "3 x cpu in fp16"} <= set(page.texts)


def test_runs_are_overlaid_and_what_users_wrote_stays_text(lockstep, resumed):
    hostile = "<script>alert(1)<b onclick=\"x\" y='z'>&amp; é"
    other = shutil.copytree(resumed.output, lockstep.folder / hostile)
    (other / "failures.log").write_bytes(b"</pre>\xff\x00" + hostile.encode())
    deck = (other / "deck.yaml").read_text()
    quoted = json.dumps(hostile, ensure_ascii=False)
    (other / "deck.yaml").write_text(re.sub("output: .*", lambda _: f"output: {quoted}", deck))
    with (other / "metrics.jsonl").open("a") as metrics:
        print(json.dumps({"event": "eval", "step": 8, hostile: 1}), file=metrics)

    page = report(lockstep, hostile, resumed.output)
    assert {f"{hostile}: training", f"{resumed.output}: training"} < set(page.series("Loss"))
    assert f"Validation {hostile}" in page.figures
    assert {hostile, quoted, f"</pre>\ufffd\ufffd{hostile}"} <= set(page.texts)
    assert not page.tags & {"script", "link", "img"}
    assert not page.attributes & {"onclick", "src", "href"}


def test_a_crashed_and_a_running_run(lockstep, resumed):
    run = shutil.copytree(resumed.output, lockstep.folder / "run")
    shutil.rmtree(run / "model")
    lines = (run / "metrics.jsonl").read_text().splitlines(keepends=True)
    (run / "metrics.jsonl").write_text("".join(lines[:4]) + lines[4][:30])
    page = report(lockstep, "run")
    assert list(page.curve("Loss", "training")) == [1, 2, 3]
    assert {"unfinished", "3 of 8"} <= set(page.texts)
    with (run / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        assert "running" in report(lockstep, "run").texts

    (run / "metrics.jsonl").unlink()
    assert "Loss" not in report(lockstep, "run").figures
    assert "absent: no such folder" in lockstep("report", "run", "absent", expect=2).stderr


def test_a_long_run_on_many_ranks_makes_a_small_page_that_keeps_its_outliers(lockstep):
    (lockstep.folder / "run").mkdir()
    losses = [9 if step == 4321 else 2 + math.sin(step) for step in range(9000)]
    steps = [{"event": "step", "step": step, "loss": loss} for step, loss in enumerate(losses)]
    seconds = [3 if rank == 700 else 1 for rank in range(1024)]
    ranks = [{"event": "ranks", "step": step, "seconds": seconds} for step in (1, 8000)]
    for name, records in ("metrics", steps), ("ranks", ranks):
        (lockstep.folder / f"run/{name}.jsonl").write_text("\n".join(map(json.dumps, records)))

    page = report(lockstep, "run")
    assert len(page.html) < 30_000
    corners = page.series("Loss")["training"].find("polygon").get("points").split()
    highest = max(page.value_at("Loss", "y", corner.split(",")[1]) for corner in corners)
    assert highest == pytest.approx(9, abs=0.01)
    assert next(iter(page.series("Time per rank"))) == "rank 700 of 1024"
