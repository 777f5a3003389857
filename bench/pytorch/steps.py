"""PyTorch's training step at its best: autocast, fused AdamW, and no wait for the GPU."""

import itertools
import resource
import time
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch._dynamo
import torch._functorch.config
from recipes import runs, workloads

from pytorch.plain_gpt2 import PlainGpt2
from pytorch.settings import Measurement, Mode, Settings

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class Trainer:
    """AdamW and clipping as Lockstep has them: biases and norm weights do not decay."""

    def __init__(
        self,
        objective: torch.nn.Module,
        device: str,
        precision: str,
        clip: float | None = 1.0,
        **adamw: Any,  # noqa: ANN401
    ) -> None:
        self.objective, self.device, self.dtype = objective, device, DTYPES[precision]
        self.clip = clip
        named = [(name, each) for name, each in objective.named_parameters() if each.requires_grad]
        self.parameters = [each for _, each in named]
        groups: dict[bool, list[torch.Tensor]] = {True: [], False: []}
        for name, each in named:
            groups[each.ndim > 1 and not name.endswith("bias")].append(each)
        decayed, spared = {"params": groups[True]}, {"params": groups[False], "weight_decay": 0}
        self.optimizer = torch.optim.AdamW([decayed, spared], fused=True, **adamw)
        self.scaler = torch.GradScaler(device, init_scale=1024, enabled=precision == "fp16")

    def step(self, batch: dict[str, torch.Tensor], weight: float = 1) -> torch.Tensor:
        """`weight` makes the mean of DDP's ranks a mean over their labels."""
        self.optimizer.zero_grad()
        with torch.autocast(self.device, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.objective(batch) * weight
        self.scaler.scale(loss).backward()
        self.scaler.unscale_(self.optimizer)
        if self.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.clip)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach()


def make_objective(settings: Settings, mode: Mode) -> torch.nn.Module:
    torch.manual_seed(0)
    if mode.plain or settings.model is None:
        return PlainGpt2(**{key: settings.workload.config[key] for key in workloads.GPT2})
    from pytorch import models  # it needs transformers

    objective = models.load(settings.workload.task, settings.model, settings.dropout)
    if settings.workload.lora:
        models.add_lora(objective, DTYPES[settings.precision], **settings.workload.lora)
    if settings.device == "cuda":
        objective.multiple = 8  # for the tensor cores
    return objective


class Worker:
    """One process of a baseline. It leaves the device alone until it warms up."""

    def __init__(self, settings: Settings, mode: Mode, rank: int, ranks: int) -> None:
        self.settings, self.mode, self.rank, self.ranks = settings, mode, rank, ranks
        self.device, self.dtype = settings.device, DTYPES[settings.precision]
        torch.set_num_threads(max(settings.cores // ranks, 1) if self.device == "cpu" else 1)
        self.objective = make_objective(settings, mode)
        self.batches = []
        is_ragged = settings.is_ragged()
        for examples in settings.batches():
            shares = [self.objective.collate(examples[each::ranks]) for each in range(ranks)]
            targets = [self.objective.targets(share) for share in shares]
            if not is_ragged:
                shares[rank].pop("attention_mask", None)
            self.batches.append((shares[rank], ranks * targets[rank] / sum(targets)))

    def make_trainer(self) -> Trainer:
        objective = self.objective.to(self.device).train()
        if self.ranks > 1:
            store = f"file://{self.settings.folder / 'rendezvous'}"
            torch.distributed.init_process_group(
                "gloo", store, rank=self.rank, world_size=self.ranks
            )
            objective = torch.nn.parallel.DistributedDataParallel(
                objective, gradient_as_bucket_view=True
            )
        if self.mode.compiled:
            # So that no activations are held while the backward pass compiles.
            if hasattr(torch._functorch.config, "force_non_lazy_backward_lowering"):
                torch._functorch.config.force_non_lazy_backward_lowering = True
            objective = torch.compile(objective)
        return Trainer(objective, self.device, self.settings.precision, lr=runs.LEARNING_RATE)

    def warm_up(self, steps: int) -> None:
        self.trainer = self.make_trainer()
        for batch, _ in self.batches:
            batch.update({name: value.to(self.device) for name, value in batch.items()})
        if self.mode.compiled:
            self.mark_lengths(self.batches[0][0])
        # Baselines that compile side by side may find the GPU full for a moment.
        for _ in range(steps):
            for attempts_left in reversed(range(30)):
                try:
                    self.measure(1)
                    break
                except torch.OutOfMemoryError:
                    if attempts_left == 0:
                        raise
                self.rest()
                time.sleep(1)
        if self.device == "cuda":
            self.rest()
            torch.cuda.reset_peak_memory_stats()

    def mark_lengths(self, first: dict[str, torch.Tensor]) -> None:
        """Says which sizes vary, so that one compilation serves all batches."""
        for name, value in first.items():
            for axis, size in enumerate(value.shape):
                if any(batch[name].shape[axis] != size for batch, _ in self.batches):
                    torch._dynamo.maybe_mark_dynamic(value, axis)

    def rest(self) -> None:
        self.trainer.optimizer.zero_grad()
        torch.cuda.empty_cache()

    def mark(self) -> Any:  # noqa: ANN401
        if self.device == "cpu":
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def measure(self, steps: int) -> Measurement:
        marks = [self.mark()]
        for batch, weight in self.batches[:steps]:
            loss = self.trainer.step(batch, weight)
            marks.append(self.mark())
        del self.batches[:steps]
        pairs = itertools.pairwise(marks)
        if self.device == "cpu":
            resident = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            return Measurement([end - begin for begin, end in pairs], loss.item(), resident)
        torch.cuda.synchronize()
        seconds = [begin.elapsed_time(end) / 1e3 for begin, end in pairs]
        self.rest()
        return Measurement(seconds, loss.item(), torch.cuda.max_memory_allocated())

    def gemm_rate(self) -> float:
        """The FLOP/s of the fastest of some large products."""
        rows, width = (8192, 8192) if self.device == "cuda" else (2048, 1024)
        a, b = (torch.randn(n, width, device=self.device).to(self.dtype) for n in (rows, width))
        seconds: list[float] = []
        while len(seconds) < 2 or (len(seconds) < 20 and sum(seconds) < 0.2):
            start = time.perf_counter()
            (a @ b.T)[0, 0].item()
            seconds.append(time.perf_counter() - start)
        return 2 * rows * width * width / min(seconds)


def serve(pipe: Connection, settings: Settings, mode: Mode, rank: int, ranks: int) -> None:
    """Answers each (method, arguments) from the pipe. A failure is the last answer."""
    try:
        worker = Worker(settings, mode, rank, ranks)
        while True:
            method, arguments = pipe.recv()
            pipe.send(getattr(worker, method)(*arguments))
    except EOFError:
        pass
    except Exception as error:
        pipe.send(RuntimeError(f"{type(error).__name__}: {error}"))
        raise
