"""One workload's comparison: its files, its measurements, and its rows of the table."""

import argparse
import contextlib
import hashlib
import importlib.util
import json
import math
import os
import random
import shutil
import statistics
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from recipes import examples, families, runs, workloads

from pytorch.contenders import FORKS, Baseline, Lockstep
from pytorch.settings import MODES, Measurement, Settings

HEADER = (
    f"{'':18}{'tokens/s':>10}{'of ceiling':>12}{'MFU':>6}{'peak GB':>9}{'last loss':>11}"
    "  Lockstep's lead"
)


class Total(NamedTuple):
    seconds: float
    tokens: float
    flops: float
    steps: int


def save_model(*arguments: Any) -> None:  # noqa: ANN401
    from pytorch import models  # in the child alone

    models.save_random_model(*arguments)


def cached_model(workload: workloads.Workload, cache: Path) -> Path:
    digest = hashlib.sha256(json.dumps([workload.task, workload.config]).encode()).hexdigest()
    folder = cache / f"{workload.config['model_type']}-{digest[:12]}"
    if not folder.exists():
        aside = cache / f".{folder.name}-{random.getrandbits(64):x}"
        process = FORKS.Process(target=save_model, args=(workload.task, workload.config, aside))
        process.start()
        process.join()
        if process.exitcode != 0:
            raise RuntimeError("transformers could not make the model")
        with contextlib.suppress(OSError):  # another workload was first
            aside.rename(folder)
        shutil.rmtree(aside, ignore_errors=True)
    return folder


def workload_deck(settings: Settings, data: Path) -> runs.Deck:
    """What training, evaluating and predicting have in common."""
    workload = settings.workload
    deck = runs.make_deck(workload.config, data, settings.batch, workload.max_length)
    deck["model"]["dropout"] = settings.dropout
    if settings.model:
        deck["model"] |= {"from": str(settings.model), "config": {}}
    if workload.passages:
        deck["fusion_qa"] = {"passages": max(len(each["passages"]) for each in settings.examples)}
    deck["optimizer"]["name"] = workload.optimizer
    return deck | {"task": workload.task, "lora": workload.lora or None, "device": settings.device}


class Comparison:
    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        self.name, self.options = name, options
        workload = (workloads.WORKLOADS | families.FAMILIES)[name]
        if name == "gpt2":
            length = options.length or (1024 if options.device == "cuda" else 256)
            workload = replace(workload, max_length=length)
        if options.toy:
            workload = workloads.as_toy(workload)
        self.settings = Settings(
            workload,
            options.device,
            options.precision,
            cores=len(os.sched_getaffinity(0)),
            batch=options.batch or workload.batch[options.device],
            dropout=options.dropout,
            folder=folder / name,
        )
        self.modes = [each for each in options.contenders if self.suits(each)]
        self.baselines: dict[str, Baseline] = {}
        self.warming: list[str] = []
        self.warm: list[str] = []
        self.lockstep: Lockstep | None = None
        self.release: Lockstep | None = None
        names = ["Lockstep", *(["release"] if options.release else []), *self.modes]
        self.measurements: dict[str, list[Measurement]] = {name: [] for name in names}
        self.failures: dict[str, str] = {}
        self.pinned: list[str] = []
        self.ceiling = 0.0
        self.profile: dict[str, Any] = {}

    def suits(self, name: str) -> bool:
        if MODES[name].ddp:
            return (
                self.settings.device == "cpu" and min(self.settings.cores, self.settings.batch) > 1
            )
        return self.name == "gpt2" or not MODES[name].plain

    @contextlib.contextmanager
    def surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            self.failures[name] = str(error)
            if name in self.baselines:
                self.baselines.pop(name).close()
            if name == "release" and self.release:
                self.release.close()
                self.release = None

    def prepare(self) -> None:
        """Makes the model, the data and the deck. Safe beside other comparisons' preparations."""
        settings, options = self.settings, self.options
        shutil.rmtree(settings.folder / "run", ignore_errors=True)
        (settings.folder / "rendezvous").unlink(missing_ok=True)
        settings.folder.mkdir(parents=True, exist_ok=True)
        with self.surviving("Lockstep"):
            if not all(MODES[name].plain for name in self.modes):
                settings.model = cached_model(settings.workload, options.cache)
            runs.write_deck(self.make_deck(), settings.folder)
            plan = runs.plan(options.program, *self.arguments())
            settings.precision = plan["precision"]
            if settings.device == "cuda":
                settings.planned_bytes = plan["peak_bytes"] - plan["reserve_bytes"]
                # The baselines' memory must not change the plan.
                self.pinned = [f"batch.micro_tokens={plan['micro_tokens']}"]
                self.pinned += [f"memory.recompute={plan['recompute']}"]

    def make_deck(self) -> runs.Deck:
        settings, options, workload = self.settings, self.options, self.settings.workload
        # One step more than is timed, so that the run is ended before it saves anything.
        steps = options.warm_up + options.repeats * options.steps + 1
        is_text = self.name == "gpt2" and importlib.util.find_spec("h5py") is None
        data = settings.folder / ("train.txt" if is_text else "train.h5")
        if is_text:
            runs.write_text(data, steps * settings.batch * workload.max_length)
            tokens = list(data.read_bytes())
            rows = examples.cut(tokens, range(0, len(tokens) + 1, workload.max_length))
            settings.examples = [{"tokens": row} for row in rows]
        else:
            given = examples.read_shards(options.shards.get(self.name, []))
            settings.examples = workloads.draw_examples(workload, steps * settings.batch, given)
            examples.write_shard(data, settings.examples)
        deck = workload_deck(settings, data)
        if not is_text:
            del deck["model"]["tokenizer"]
        # A profile costs a CPU nothing. A GPU's is of the steps that warm up.
        unpaused = options.warm_up + (0 if settings.device == "cuda" else options.steps)
        return deck | {
            "parallel": {"timeout": 10**6},  # a pause is no hang
            "train": {"profile": True, "profile_steps": max(unpaused - 2, 1)},
        }

    def arguments(self) -> list[str]:
        deck = str(self.settings.folder / "deck.yaml")
        return [deck, f"precision={self.settings.precision}", *self.options.overrides, *self.pinned]

    def start_baselines(self) -> None:
        settings = replace(self.settings, device=self.options.rival_device or self.settings.device)
        for name in self.modes:
            if name not in self.baselines | self.failures and "Lockstep" not in self.failures:
                with self.surviving(name):
                    self.baselines[name] = Baseline(settings, MODES[name], self.options.patience)

    def begin_warming(self, only_compiled: bool = False) -> None:
        for name, baseline in self.baselines.items():
            if name not in self.warm and (MODES[name].compiled or not only_compiled):
                baseline.ask("warm_up", self.options.warm_up)
                self.warming.append(name)

    def finish_warming(self) -> None:
        while self.warming:
            self.warm.append(name := self.warming.pop())
            with self.surviving(name):
                self.baselines[name].answers()

    def start_release(self) -> None:
        """Another Lockstep program, on the same deck. It is left suspended."""
        options, folder = self.options, self.settings.folder / "release"
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        arguments = [*self.arguments(), f"output={folder / 'run'}"]
        settings = replace(self.settings, folder=folder)
        self.release = Lockstep(options.release, settings, arguments, options.patience)
        self.release.warm_up(options.warm_up)
        self.release.suspend()

    def run(self) -> None:
        options = self.options
        if "Lockstep" in self.failures:
            return
        self.start_baselines()
        self.begin_warming()
        self.finish_warming()
        if options.release:
            with self.surviving("release"):
                self.start_release()
        with self.surviving("Lockstep"):
            self.lockstep = Lockstep(
                options.program, self.settings, self.arguments(), options.patience
            )
            self.lockstep.warm_up(options.warm_up)
            for _ in range(options.repeats):
                self.note("Lockstep", self.lockstep.measure(options.steps))
                rivals = ({"release": self.release} if self.release else {}) | self.baselines
                for name, rival in rivals.items():
                    with self.surviving(name):
                        self.note(name, rival.measure(options.steps))
            for name, baseline in list(self.baselines.items())[:1]:
                with self.surviving(name):
                    self.ceiling = 0 if options.toy else baseline.gemm_rate()
            self.profile = self.lockstep.profile()

    def note(self, name: str, measurement: Measurement) -> None:
        if self.settings.device == "cuda" and len(measurement.seconds) > 1:
            # The first step wakes the GPU, and fills PyTorch's allocator again.
            measurement.seconds[0] = math.nan
        self.measurements[name].append(measurement)
        times = " ".join(f"{1e3 * seconds:.1f}" for seconds in measurement.seconds[-5:])
        print(f"{self.name}, {name}: {times} ms", file=sys.stderr, flush=True)

    def close(self) -> None:
        while self.baselines:
            self.baselines.popitem()[1].close()
        for program in filter(None, (self.lockstep, self.release)):
            program.close()
            shutil.rmtree(program.run / "checkpoints", ignore_errors=True)

    def title(self) -> str:
        settings, workload = self.settings, self.settings.workload
        place = self.profile.get("device", settings.device)
        if settings.device == "cpu":
            place += f", {settings.cores} core{'s' * (settings.cores > 1)}"
        data = "the given shards" if self.name in self.options.shards else "synthetic tokens"
        if workload.lengths and self.name not in self.options.shards:
            data += " with the real lengths"
        return f"{settings.title()}, {settings.precision} on {place}; {data}"

    def totals(self, name: str, beside: str = "Lockstep") -> list[Total]:
        """Of each of its measurements, over the steps that count for both contenders."""
        assert self.lockstep
        totals = []
        for repeat, measurement in enumerate(self.measurements[name]):
            first = self.options.warm_up + repeat * self.options.steps
            pairs = zip(measurement.seconds, self.measurements[beside][repeat].seconds, strict=True)
            counted = [i for i, pair in enumerate(pairs) if not math.isnan(sum(pair))]
            records = [self.lockstep.records[first + i] for i in counted]
            tokens, flops = (sum(each[key] for each in records) for key in ("tokens", "flops"))
            if counted:
                seconds = sum(measurement.seconds[i] for i in counted)
                totals.append(Total(seconds, tokens, flops, len(counted)))
        return totals

    def row(self, name: str) -> str:
        if name in self.failures:
            return f"{name:18}failed: {' '.join(self.failures[name].split())[:400]}"
        measurements, totals = self.measurements[name], self.totals(name)
        if not totals:
            return f"{name:18}no step counts: each was skipped, compiled, or was paused on a GPU"
        tokens = statistics.median(each.tokens / each.seconds for each in totals)
        flops = statistics.median(each.flops / each.seconds for each in totals)
        peak = self.profile["peak_flops"] or 0
        ceiling = max(self.ceiling, peak) if self.settings.device == "cpu" else self.ceiling
        of_ceiling, mfu = (f"{flops / most:.0%}" if most else "" for most in (ceiling, peak))
        text = f"{name:18}{tokens:10.1f}{of_ceiling:>12}{mfu:>6}"
        peak_bytes = max(each.peak_bytes for each in measurements)
        text += f"{peak_bytes / 1e9:9.2f}{measurements[-1].loss:11.4f}  "
        if name != "Lockstep":
            pairs = zip(totals, self.totals("Lockstep", name), strict=True)
            return text + runs.spread([theirs.seconds / own.seconds for theirs, own in pairs])
        step = statistics.median(
            seconds
            for measurement in measurements
            for seconds in measurement.seconds
            if seconds > 0
        )
        waited = self.profile["phases"]["data wait"]["seconds"] / step
        return text + f"(it waits {waited:.2%} for data)"

    def report(self) -> str:
        names = ["Lockstep"] if "Lockstep" in self.failures else list(self.measurements)
        return "\n".join([self.title(), HEADER, *map(self.row, names), ""])
