"""Drivers, cards and versions of NCCL: each works, or gets one message that says what to do."""

import json
import os
import subprocess

import pytest
from check import EXPECTED, differences
from harness import tiny_deck

ONE_STEP = ["train.steps=1", "data.valid=null"]


def refusal(program, *overrides, **options):
    run = program.train(*overrides, expect=2, **options)
    [error] = [line for line in run.stderr.splitlines() if line.startswith("error")]
    assert "using the CPU" not in run.stderr
    return error


@pytest.mark.parametrize(
    ("code", "remedy"),
    [
        (35, "update the driver"),
        (802, "nvidia-fabricmanager"),
        (803, "reboot"),
        (804, "compat"),
        (999, "nvidia-smi"),
    ],
)
def test_a_broken_driver_is_not_taken_for_no_gpu(simulator, code, remedy):
    env = {"LOCKSTEP_SIM_DRIVER_ERROR": str(code)}
    assert remedy in refusal(simulator, "device=auto", ranks=2, env=env)


def test_the_real_runtime_tells_an_old_driver_from_none(lockstep, simulator, tmp_path):
    source = "int cuInit(unsigned f) { return 0; }"
    source += "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
    compile_it = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(compile_it, input=source, text=True, check=True)
    env = {"LD_LIBRARY_PATH": str(tmp_path)}
    assert "update the driver" in refusal(lockstep, "device=auto", env=env)
    lockstep.train("device=cpu", *ONE_STEP, env=env)


@pytest.mark.parametrize(("vendor", "code"), [("0x10de", 2), ("0x8086", 0)])
def test_a_card_without_its_kernel_module_is_not_taken_for_none(simulator, tmp_path, vendor, code):
    card = tmp_path / "bus/pci/devices/0000:01:00.0"
    card.mkdir(parents=True)
    (card / "vendor").write_text(f"{vendor}\n")
    (card / "class").write_text("0x030200\n")
    mount = 'mount --bind "$0" /sys/bus && exec "$@"'
    with_card = ["unshare", "--mount", "sh", "-c", mount, tmp_path / "bus"]
    if os.path.exists("/proc/driver/nvidia") or subprocess.run([*with_card, "true"]).returncode:
        pytest.skip("it needs a mount namespace, on a machine without NVIDIA's module")
    no_device = ["env", "-u", "CUDA_VISIBLE_DEVICES", "LOCKSTEP_SIM_DRIVER_ERROR=100"]
    train = [
        simulator.path,
        "train",
        *tiny_deck(),
        "device=auto",
        *ONE_STEP,
        f"output={tmp_path}/run",
    ]
    done = subprocess.run([*with_card, *no_device, *train], capture_output=True, text=True)
    assert done.returncode == code, done.stderr
    assert ("modprobe nvidia" if code else "using the CPU") in done.stderr


def test_no_visible_gpu_means_the_cpu_unless_slurm_gave_one(simulator):
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    run = simulator.train("device=auto", *ONE_STEP, env=hidden | {"SLURM_GPUS_ON_NODE": "0"})
    assert "using the CPU" in run.stderr
    error = refusal(simulator, "device=auto", env=hidden | {"SLURM_JOB_GPUS": "0"})
    assert "Slurm gave the job GPUs" in error


@pytest.mark.parametrize(("card", "remedy"), [("70", "=70 and CUDA 12"), ("86", "=86")])
def test_a_card_that_the_build_has_no_code_for(simulator, card, remedy):
    env = {"LOCKSTEP_SIM_NO_CODE": "1", "LOCKSTEP_SIM_ARCH": card}
    assert refusal(simulator, "device=auto", env=env).endswith(f"CUDA_ARCHITECTURES{remedy}")


def test_one_gpu_does_without_nccl(simulator):
    run, [counts] = simulator.counted("memory.zero=3", env={"LOCKSTEP_SIM_NCCL_VERSION": "2708"})
    assert not differences(run.steps, EXPECTED["steps"])
    assert counts["collectives"] == 0


def test_several_refuse_an_old_nccl(simulator):
    error = refusal(simulator, "device=cuda", ranks=2, env={"LOCKSTEP_SIM_NCCL_VERSION": "2708"})
    assert "NCCL 2.7.8 is too old" in error


# The simulator refuses a communicator of these versions unless it blocks.
@pytest.mark.parametrize("version", ["21403", "22304", "22602"])
def test_versions_that_must_block(simulator, version):
    run = simulator.train("device=cuda", ranks=2, env={"LOCKSTEP_SIM_NCCL_VERSION": version})
    assert not differences(run.steps, EXPECTED["steps"])


@pytest.mark.parametrize(
    ("env", "allowed"),
    [({}, False), ({"NCCL_NVLS_ENABLE": "1"}, True), ({"NCCL_ALGO": "NVLS"}, True)],
)
def test_nvls_is_off_unless_the_user_has_chosen(simulator, env, allowed):
    _, counts = simulator.counted(*ONE_STEP, ranks=2, env=env)
    assert [rank["may_use_nvls"] for rank in counts] == [allowed] * 2


def test_the_plan_sees_what_nccl_takes_at_its_first_use(simulator):
    env = {"LOCKSTEP_SIM_MEMORY_MIB": "1500", "LOCKSTEP_SIM_NCCL_MIB": "200"}
    error = refusal(simulator, "device=cuda", ranks=2, env=env)
    assert "the memory that is free gives each 900" in error


def test_ranks_share_a_card_on_request(simulator):
    env = {"LOCKSTEP_SIM_GPUS": "1", "LOCKSTEP_SHARE_GPU": "1"}
    run = simulator.train("device=cuda", ranks=2, env=env)
    assert not differences(run.steps, EXPECTED["steps"])
    error = refusal(
        simulator, "device=cuda", ranks=2, env=env | {"LOCKSTEP_SIM_MEMORY_MIB": "1800"}
    )
    assert "the memory that is free gives each 900" in error


def test_plan_expects_a_gpu_where_the_driver_is_broken(simulator):
    result = simulator("plan", *tiny_deck(), "--json", env={"LOCKSTEP_SIM_DRIVER_ERROR": "803"})
    assert json.loads(result.stdout)["device"] == "cuda"
