"""Placement on GPUs, and NCCL's ways of failing, on the device simulator."""

import re
import signal

import pytest
from lab import HASTE, TIMEOUT, Fault, mpirun

pytestmark = pytest.mark.usefixtures("simulator", "nccl")

SHORT = f"parallel.timeout={TIMEOUT}"
BRIEF = ["device=auto", "model.config.n_layer=1", "train.steps=3", "data.valid=null"]


def train(lab, launcher, *overrides, **settings):
    return lab.train(launcher, *BRIEF, *overrides, program=lab.faulty_sim, **settings)


def seeing(*gpus):
    """A launcher whose rank r sees only gpus[r]."""
    script = 'visible=($0); CUDA_VISIBLE_DEVICES=${visible[OMPI_COMM_WORLD_RANK]} exec "$@"'
    return [*mpirun(len(gpus), *HASTE), "bash", "-c", script, " ".join(gpus)]


def devices(job):
    return re.findall(r"^\d +\S+ +(GPU \d)", job.output, re.MULTILINE)


def test_all_gpus_visible_or_one_each(lab):
    job = train(lab, [], LOCKSTEP_SIM_GPUS="2").ends_with(0)
    assert devices(job) == ["GPU 0", "GPU 1"]
    job = train(lab, seeing("1", "0"), "output=one-each").ends_with(0)
    assert devices(job) == ["GPU 0", "GPU 0"]
    assert lab.result() == lab.result("one-each")


@pytest.mark.parametrize(
    ("launcher", "cause"),
    [
        (seeing("1", "1"), "ranks 0-1 would share GPU 0 .* ppr:1:node"),
        (mpirun(3, *HASTE), "ranks 0, 2 would share GPU 0 .* ppr:2:node"),
        (seeing("0", "-1"), r"some ranks see a GPU, but rank 1 \(.+\) sees no GPU"),
    ],
    ids=["the same one", "too many ranks", "one without"],
)
def test_refused_placement(lab, launcher, cause):
    assert re.match(cause, train(lab, launcher, LOCKSTEP_SIM_GPUS="2").ends_with(2).error)


@pytest.mark.parametrize("call", [0, 1], ids=["set-up", "first collective"])
def test_nccl_never_gets_through(lab, call):
    clock = Fault("none", 0, "connecting the ranks")
    job = train(lab, mpirun(2, *HASTE), SHORT, fault=clock, LOCKSTEP_SIM_NCCL_STALLS=f"1:{call}")
    assert "NCCL_P2P_DISABLE=1" in job.fails_in_time().ends_with(3).error


def test_nccl_stalls_with_more_kernels_to_come_than_a_queue_holds(lab):
    deep = ["model.config.n_layer=100", "model.config.n_embd=8", "memory.zero=3"]
    job = train(lab, mpirun(2, *HASTE), SHORT, *deep, LOCKSTEP_SIM_NCCL_STALLS="1:10")
    error = job.ends_with(3).error
    assert re.search(r"all wait: .*NCCL all-gather 10\b.*NCCL_P2P_DISABLE=1", error)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_ncclCommAbort_hangs_too(lab, number):
    fault = Fault("signal", 1, "backward", 2, number.value)
    job = train(lab, mpirun(2), SHORT, fault=fault, LOCKSTEP_SIM_ABORT_HANGS="1").fails_in_time()
    assert re.match(r"rank 1 \(.+, GPU 1\) (died|has made no progress)", job.error)
    assert not lab.checkpoints()


def test_nccl_error_names_its_rank(lab):
    job = train(lab, mpirun(2, *HASTE), LOCKSTEP_SIM_NCCL_FAILS="1:3").ends_with(3)
    assert re.match(r"rank 1 \(.+, GPU 1\) failed in .*NCCL", job.error)


def test_overflow_on_one_rank_makes_all_skip(lab):
    deck = ["loss_scale.initial=1024", "train.check_every=1"]  # replicas compare their weights
    train(lab, mpirun(2), *deck, LOCKSTEP_SIM_GEMM_OVERFLOWS="1:8").ends_with(0)
    steps = [(record["skipped"], record["loss_scale"]) for record in lab.records()]
    assert steps == [(True, 1024), (False, 512), (False, 512)]


def test_doctor(lab):
    job = lab.start(lab.faulty_sim, "doctor", LOCKSTEP_SIM_GPUS="1").ends_with(0)
    assert re.search(r"libraries +NCCL 2\.\d+\.\d+, CUDA 1\d\.\d", job.output)
    assert "known answers in fp32, fp16, bf16" in job.output
