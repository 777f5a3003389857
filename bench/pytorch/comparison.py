"""One workload's comparison: its files, its contenders' turns, and its rows of the table."""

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

from recipes import examples, runs, workloads

from pytorch.contenders import FORKS, Lockstep, Rival
from pytorch.settings import STYLES, Heat, Turn

HEADER = (
    f"{'':18}{'tokens/s':>10}{'of ceiling':>12}{'MFU':>6}{'peak GB':>9}{'last loss':>11}"
    "  Lockstep's lead"
)


class Total(NamedTuple):
    seconds: float
    tokens: float
    flops: float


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


class Race:
    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        self.name, self.options = name, options
        workload = workloads.WORKLOADS[name]
        if name == "gpt2":
            length = options.length or (1024 if options.device == "cuda" else 256)
            workload = replace(workload, max_length=length)
        if options.toy:
            workload = workloads.as_toy(workload)
        self.heat = Heat(
            workload,
            options.device,
            options.precision,
            cores=len(os.sched_getaffinity(0)),
            batch=options.batch or workload.batch[options.device],
            dropout=options.dropout,
            folder=folder / name,
        )
        self.styles = [each for each in options.contenders if self.suits(each)]
        self.rivals: dict[str, Rival] = {}
        self.warming: list[str] = []
        self.warm: list[str] = []
        self.lockstep: Lockstep | None = None
        self.turns: dict[str, list[Turn]] = {name: [] for name in ["Lockstep", *self.styles]}
        self.failures: dict[str, str] = {}
        self.pinned: list[str] = []
        self.ceiling = 0.0
        self.profile: dict[str, Any] = {}

    def suits(self, name: str) -> bool:
        if STYLES[name].ddp:
            return self.heat.device == "cpu" and min(self.heat.cores, self.heat.batch) > 1
        return self.name == "gpt2" or not STYLES[name].plain

    @contextlib.contextmanager
    def surviving(self, name: str) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, OSError) as error:
            self.failures[name] = str(error)
            if name in self.rivals:
                self.rivals.pop(name).close()

    def prepare(self) -> None:
        """Makes the model, the data and the deck. Safe beside other races' preparations."""
        heat, options = self.heat, self.options
        shutil.rmtree(heat.folder / "run", ignore_errors=True)
        (heat.folder / "rendezvous").unlink(missing_ok=True)
        heat.folder.mkdir(parents=True, exist_ok=True)
        with self.surviving("Lockstep"):
            if not all(STYLES[name].plain for name in self.styles):
                heat.model = cached_model(heat.workload, options.cache)
            runs.write_deck(self.make_deck(), heat.folder)
            plan = runs.plan(options.program, *self.arguments())
            heat.precision = plan["precision"]
            if heat.device == "cuda":
                heat.planned_bytes = plan["peak_bytes"] - plan["reserve_bytes"]
                # The rivals' memory must not change the plan.
                self.pinned = [f"batch.micro_tokens={plan['micro_tokens']}"]
                self.pinned += [f"memory.recompute={plan['recompute']}"]

    def make_deck(self) -> runs.Deck:
        heat, options, workload = self.heat, self.options, self.heat.workload
        # One step more than is timed, so that the run is ended before it saves anything.
        steps = options.warm_up + options.repeats * options.steps + 1
        data = heat.folder / "train.h5"
        deck = runs.make_deck(workload.config, data, heat.batch, workload.max_length)
        if self.name == "gpt2" and importlib.util.find_spec("h5py") is None:
            deck["data"]["train"] = str(text := heat.folder / "train.txt")
            runs.write_text(text, steps * heat.batch * workload.max_length)
            tokens = list(text.read_bytes())
            rows = examples.cut(tokens, range(0, len(tokens) + 1, workload.max_length))
            heat.examples = [{"tokens": row} for row in rows]
        else:
            given = examples.read_shards(options.shards.get(self.name, []))
            heat.examples = workloads.draw_examples(workload, steps * heat.batch, given)
            examples.write_shard(data, heat.examples)
            del deck["model"]["tokenizer"]
        deck["model"]["dropout"] = heat.dropout
        if heat.model:
            deck["model"] |= {"from": str(heat.model), "config": {}}
        if workload.passages:
            deck["fusion_qa"] = {"passages": max(len(each["passages"]) for each in heat.examples)}
        # A profile costs a CPU nothing. A GPU's is of the steps that warm up.
        unpaused = options.warm_up + (0 if heat.device == "cuda" else options.steps)
        return deck | {
            "task": workload.task,
            "lora": workload.lora or None,
            "device": heat.device,
            "parallel": {"timeout": 10**6},  # a pause is no hang
            "train": {"profile": True, "profile_steps": max(unpaused - 2, 1)},
        }

    def arguments(self) -> list[str]:
        deck = str(self.heat.folder / "deck.yaml")
        return [deck, f"precision={self.heat.precision}", *self.options.overrides, *self.pinned]

    def start_rivals(self) -> None:
        heat = replace(self.heat, device=self.options.rival_device or self.heat.device)
        for name in self.styles:
            if name not in self.rivals | self.failures and "Lockstep" not in self.failures:
                with self.surviving(name):
                    self.rivals[name] = Rival(heat, STYLES[name], self.options.patience)

    def begin_warming(self, only_compiled: bool = False) -> None:
        for name, rival in self.rivals.items():
            if name not in self.warm and (STYLES[name].compiled or not only_compiled):
                rival.ask("warm_up", self.options.warm_up)
                self.warming.append(name)

    def finish_warming(self) -> None:
        while self.warming:
            self.warm.append(name := self.warming.pop())
            with self.surviving(name):
                self.rivals[name].answers()

    def run(self) -> None:
        options = self.options
        if "Lockstep" in self.failures:
            return
        self.start_rivals()
        self.begin_warming()
        self.finish_warming()
        with self.surviving("Lockstep"):
            self.lockstep = Lockstep(options.program, self.heat, self.arguments(), options.patience)
            self.lockstep.warm_up(options.warm_up)
            for _ in range(options.repeats):
                self.note("Lockstep", self.lockstep.take_turn(options.steps))
                for name, rival in list(self.rivals.items()):
                    with self.surviving(name):
                        self.note(name, rival.take_turn(options.steps))
            for name, rival in list(self.rivals.items())[:1]:
                with self.surviving(name):
                    self.ceiling = 0 if options.toy else rival.gemm_rate()
            self.profile = self.lockstep.profile()

    def note(self, name: str, turn: Turn) -> None:
        if self.heat.device == "cuda" and len(turn.seconds) > 1:
            turn.seconds[0] = math.nan  # it wakes the GPU, and fills PyTorch's allocator again
        self.turns[name].append(turn)
        times = " ".join(f"{1e3 * seconds:.1f}" for seconds in turn.seconds[-5:])
        print(f"{self.name}, {name}: {times} ms", file=sys.stderr, flush=True)

    def close(self) -> None:
        while self.rivals:
            self.rivals.popitem()[1].close()
        if self.lockstep:
            self.lockstep.close()
        shutil.rmtree(self.heat.folder / "run" / "checkpoints", ignore_errors=True)

    def title(self) -> str:
        heat, workload = self.heat, self.heat.workload
        shape = (
            f"batch {heat.batch}" if workload.lengths else f"{heat.batch} x {workload.max_length}"
        )
        place = self.profile.get("device", heat.device)
        if heat.device == "cpu":
            place += f", {heat.cores} core{'s' * (heat.cores > 1)}"
        data = "the given shards" if self.name in self.options.shards else "synthetic tokens"
        if workload.lengths and self.name not in self.options.shards:
            data += " with the real lengths"
        return f"{workload.title}, {shape}, {heat.precision} on {place}; {data}"

    def totals(self, name: str) -> list[Total]:
        """Of each turn, over the steps that count for all contenders."""
        assert self.lockstep
        totals = []
        for repeat, turn in enumerate(self.turns[name]):
            first = self.options.warm_up + repeat * self.options.steps
            ours = self.turns["Lockstep"][repeat].seconds
            counted = [i for i, seconds in enumerate(ours) if not math.isnan(seconds)]
            records = [self.lockstep.records[first + i] for i in counted]
            tokens, flops = (sum(each[key] for each in records) for key in ("tokens", "flops"))
            if counted:
                totals.append(Total(sum(turn.seconds[i] for i in counted), tokens, flops))
        return totals

    def row(self, name: str) -> str:
        if name in self.failures:
            return f"{name:18}failed: {' '.join(self.failures[name].split())[:400]}"
        turns, totals, ours = self.turns[name], self.totals(name), self.totals("Lockstep")
        if not totals:
            return f"{name:18}no step counts: each was skipped, or was paused on a GPU"
        tokens = statistics.median(each.tokens / each.seconds for each in totals)
        flops = statistics.median(each.flops / each.seconds for each in totals)
        peak = self.profile["peak_flops"] or 0
        ceiling = max(self.ceiling, peak) if self.heat.device == "cpu" else self.ceiling
        of_ceiling, mfu = (f"{flops / most:.0%}" if most else "" for most in (ceiling, peak))
        text = f"{name:18}{tokens:10.1f}{of_ceiling:>12}{mfu:>6}"
        text += f"{max(turn.peak_bytes for turn in turns) / 1e9:9.2f}{turns[-1].loss:11.4f}  "
        if name != "Lockstep":
            pairs = zip(totals, ours, strict=True)
            return text + runs.spread([theirs.seconds / own.seconds for theirs, own in pairs])
        step = statistics.median(
            seconds for turn in turns for seconds in turn.seconds if seconds > 0
        )
        waited = self.profile["phases"]["data wait"]["seconds"] / step
        return text + f"(it waits {waited:.2%} for data)"

    def report(self) -> str:
        names = ["Lockstep"] if "Lockstep" in self.failures else list(self.turns)
        return "\n".join([self.title(), HEADER, *map(self.row, names), ""])
