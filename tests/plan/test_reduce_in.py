"""parallel.reduce_in=bf16: half the bytes, and PyTorch's results within bf16's rounding."""

import pytest
from check import EXPECTED, differences

BF16 = "parallel.reduce_in=bf16"


@pytest.mark.parametrize("zero", range(4))
def test_every_stage_follows_pytorch(lockstep, zero):
    settings = [f"memory.zero={zero}", "batch.micro_tokens=45", "train.check_every=1"]
    run = lockstep.train(BF16, *settings, ranks=3)
    # fp16's limits: only the wire rounds, and the arithmetic is fp32.
    assert not differences(run.steps, EXPECTED["steps"], "fp16")
    assert run.digest != lockstep.train(*settings, ranks=3).digest


def test_one_rank_has_no_wire(lockstep):
    assert lockstep.train(BF16).digest == lockstep.train().digest


@pytest.mark.parametrize("zero", [0, 2])
def test_no_buffer_is_read_after_its_end(lockstep, zero):
    settings = [BF16, f"memory.zero={zero}", "batch.micro_tokens=45"]
    reused, poisoned = (
        lockstep.train(*settings, f"memory.reuse={reuse}", ranks=2) for reuse in ("true", "false")
    )
    assert reused.digest == poisoned.digest


def test_it_halves_the_bytes_over_nccl(simulator):
    def bytes_of_a_step(*settings):
        common = ["precision=fp16", "memory.zero=0", "data.valid=null", *settings]
        (_, one), (run, two) = (
            simulator.counted(*common, f"train.steps={steps}", ranks=2) for steps in (1, 2)
        )
        assert not differences(run.steps, EXPECTED["steps"][:2], "fp16")
        return two[0]["collective_bytes"] - one[0]["collective_bytes"]

    assert bytes_of_a_step(BF16) / bytes_of_a_step() == pytest.approx(0.5, rel=1e-3)


def test_an_overflow_on_one_rank_reaches_all(simulator):
    settings = ["device=cuda", "precision=fp16", "train.steps=2", "train.check_every=1"]
    run = simulator.train(BF16, *settings, ranks=2, env={"LOCKSTEP_SIM_NCCL_OVERFLOWS": "1:8"})
    assert run.column("skipped") == [True, False]


def test_reproducible_mode_refuses_it(lockstep):
    run = lockstep.train(BF16, "parallel.reproducible=true", expect=2)
    assert "parallel.reduce_in: parallel.reproducible sums exactly" in run.stderr
