"""A rank that stalls, dies or throws ends the job in time, and is named."""

import re
import signal
import time

import pytest
from lab import HASTE, TIMEOUT, Fault, mpirun, send

SHORT = f"parallel.timeout={TIMEOUT}"
# The place, the first step in which to strike there, and the rank: both monitors and a plain one.
PLACES = [("weights", 0, 1), ("backward of block 1", 3, 2), ("evaluation", 4, 0), ("saving", 4, 1)]


@pytest.mark.parametrize(("place", "step", "rank"), PLACES)
def test_stopped_rank(lab, place, step, rank):
    job = lab.train(
        mpirun(3), SHORT, fault=Fault("signal", rank, place, step, signal.SIGSTOP.value)
    )
    assert re.match(
        rf"rank {rank} \(.*\) has made no progress for {TIMEOUT} s \(no heartbeat",
        job.fails_in_time().error,
    )
    job.ends_with(3)


@pytest.mark.parametrize(("place", "step", "rank"), PLACES)
def test_killed_rank(lab, place, step, rank):
    job = lab.train(mpirun(3), fault=Fault("signal", rank, place, step, signal.SIGKILL.value))
    assert re.match(rf"rank {rank} \(.*\) died without a word", job.fails_in_time().error)


@pytest.mark.parametrize(("place", "step", "rank"), PLACES)
def test_throwing_rank(lab, place, step, rank):
    job = (
        lab.train(mpirun(3, *HASTE), fault=Fault("throw", rank, place, step))
        .fails_in_time()
        .ends_with(3)
    )
    stage = f"step {step}" if step else "start-up"
    assert re.fullmatch(
        rf"rank {rank} \(.+, CPU\) failed in {stage}, .*{place}.*: a planted error", job.error
    )


@pytest.mark.parametrize("rank", [0, 2])
def test_stuck_rank_is_named_and_recorded(lab, rank):
    job = lab.train(mpirun(4, *HASTE), SHORT, fault=Fault("hang", rank, "backward of block 1", 3))
    assert re.fullmatch(
        rf"rank {rank} \(.+, CPU\) has made no progress for {TIMEOUT} s; last seen in step 3, "
        r"backward of block 1; 3 ranks wait for it in [a-z-]+ \d+",
        job.fails_in_time().ends_with(3).error,
    )
    record = (lab.run / "failures.log").read_text()
    assert job.error in record
    assert len(re.findall(r"^rank \d .*\n(?:  MPI .*\n)+", record, re.MULTILINE)) == 4


@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        (Fault("throw", "all", "the update", 2), 3, "a planted error"),
        (Fault("thread", 1, "the update", 2), 3, "a planted error"),
        (Fault("refuse", 1, "the update", 2), 2, "a planted refusal"),
        (Fault("signal", 0, "the update", 2, signal.SIGABRT.value), 3, "signal 6 (Aborted)"),
    ],
    ids=["all ranks", "another thread", "bad input", "crash"],
)
def test_cause_is_printed_once(lab, fault, code, cause):
    job = lab.train(mpirun(3, *HASTE), fault=fault).fails_in_time().ends_with(code)
    assert job.error.endswith(f"failed in step 2, the update: {cause}")


def test_rank_that_never_starts_mpi(lab):
    job = lab.train(mpirun(3), SHORT, fault=Fault("hang", 1, "starting MPI")).fails_in_time()
    assert f"has waited {TIMEOUT} s for MPI to start" in job.output


def test_slow_is_not_stuck(lab):
    lab.train(mpirun(2), SHORT, fault=Fault("crawl", 0, "saving", 2, TIMEOUT + 1)).ends_with(0)


def test_suspended_job_goes_on(lab):
    job = lab.train(mpirun(3), SHORT, fault=Fault("crawl", 1, "the update", 2, 1))
    job.wait_for_fault()
    ranks = job.ranks()
    send(ranks, signal.SIGSTOP)
    time.sleep(TIMEOUT + 1)
    send(ranks, signal.SIGCONT)
    assert len(ranks) == 3
    job.ends_with(0)


def test_persistently_slow_rank_is_named(lab):
    lag = Fault("lag", 1, "reading a batch", argument=150)
    cadence = ["train.steps=30", "train.eval_every=0", "train.save_every=0"]
    job = lab.train(mpirun(2, *HASTE), *cadence, fault=lag).ends_with(0)
    assert "rank 1 is slow" in job.output


def test_replicas_that_drift_apart_are_stopped(lab):
    settings = ["memory.zero=0", "train.check_every=3", "train.save_every=0"]
    job = lab.train(mpirun(3, *HASTE), *settings, fault=Fault("misround", 1, "the update", 2))
    assert re.match(
        r"ranks disagree on the digest of the weights .* on rank 1", job.ends_with(3).error
    )
    assert not (lab.run / "checkpoints").exists()


def test_failed_write_is_named_and_loses_no_checkpoint(lab):
    limit = Fault("run", 1, "saving", 4, "prlimit --pid $PPID --fsize=10000")
    job = lab.train(mpirun(2, *HASTE), "train.keep=1", fault=limit).ends_with(3)
    assert re.search(r"rank-00001.safetensors: .*File too large", job.error)
    assert [path.name for path in (lab.run / "checkpoints").iterdir()] == ["step-00000002"]
    assert "resuming" in lab.train(mpirun(2)).ends_with(0).output
