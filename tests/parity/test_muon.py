"""Muon beside torch.optim.Muon, with AdamW for everything but the blocks' matrices."""

import pytest
import torch
from families.gpt2 import Gpt2
from families.llama import Qwen3
from trial import LENGTHS, Trial

MUON = "optimizer.name=muon"


def is_hidden(name, parameter):
    return parameter.ndim == 2 and (".layers." in name or ".h." in name)


class MuonAndAdamW(torch.optim.Optimizer):
    def __init__(self, _family, model, lr, weight_decay):
        named = list(model.named_parameters())
        hidden = [p for name, p in named if is_hidden(name, p)]
        rest = [
            {"params": [p], "weight_decay": weight_decay * (p.ndim > 1)}
            for name, p in named
            if not is_hidden(name, p)
        ]
        self.parts = [
            torch.optim.Muon(hidden, lr, weight_decay, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(rest, lr),
        ]
        super().__init__([group for part in self.parts for group in part.param_groups], {})

    def step(self):
        for part in self.parts:
            part.step()


def muon_trial(family, folder):
    family.save(family.random_model(3, **family.config(8, max(LENGTHS))), folder / "start")
    examples = family.examples(4, LENGTHS)
    return Trial(family, folder / "start", examples, folder, make_optimizer=MuonAndAdamW)


def worst_error(trial, folder, model):
    """Of any hidden matrix, as a share of the way that PyTorch moved it."""
    start, _ = trial.family.load(folder / "start")
    return max(
        ((ours - theirs).norm() / (theirs - first).norm()).item()
        for (name, first), theirs, ours in zip(
            start.named_parameters(), trial.trained.parameters(), model.parameters(), strict=True
        )
        if is_hidden(name, first)
    )


@pytest.mark.parametrize("family", [Gpt2(), Qwen3()], ids=lambda family: family.name)
def test_the_arithmetic(lockstep, family, monkeypatch):
    """In fp32 nothing but PyTorch's cast to bf16 sets the two apart."""
    rounded = muon_trial(family, lockstep.folder)
    cast = torch.Tensor.to
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "bfloat16", torch.clone)
        patch.setattr(
            torch.Tensor,
            "to",
            lambda t, *a, **k: t.clone() if k.get("dtype") == torch.bfloat16 else cast(t, *a, **k),
        )
        exact = muon_trial(family, lockstep.folder)
    rounding = worst_error(rounded, lockstep.folder, exact.trained)
    assert rounding > 1e-3, "the cast is still there"

    for zero, ranks in [(0, 2), (3, 3)]:
        run = exact.train(lockstep, MUON, f"memory.zero={zero}", "memory.reuse=false", ranks=ranks)
        exact.check_steps(run)
        exact.check_export(run)
        assert worst_error(exact, lockstep.folder, family.load(run.output / "model")[0]) < 1e-3
        rounded.check_steps(run, "bf16")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_sixteen_bits(simulator, precision):
    trial = muon_trial(Qwen3(), simulator.folder)
    settings = ["device=cuda", f"precision={precision}", "loss_scale.initial=256", "memory.zero=1"]
    trial.check_steps(trial.train(simulator, MUON, *settings, ranks=2), "bf16")


@pytest.mark.skipif("not config.getoption('--gpu')", reason="it needs --gpu")
@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_on_a_gpu(lockstep, precision):
    trial = muon_trial(Qwen3(), lockstep.folder)
    settings = ["device=cuda", f"precision={precision}", "loss_scale.initial=256"]
    trial.check_steps(trial.train(lockstep, MUON, *settings), "bf16")
