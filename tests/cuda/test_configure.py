"""What configuring makes of a machine's GPUs, toolkit and NCCL. The first two are stand-ins."""

import os
import subprocess

import pytest
from harness import ROOT

CUDA_12_0 = [50, 60, 61, 70, 75, 80, 86, 89, 90]
CUDA_12_9 = [*CUDA_12_0, 100, 101, 103, 120, 121]
CUDA_13_0 = [75, 80, 86, 89, 90, 100, 110, 103, 120, 121]


def script(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def cmake(folder, *arguments, gpus=(), asked=""):
    """Gives the exit code and the messages, without the line breaks that CMake puts into them."""
    listing = "\n".join(f"echo {gpu}" for gpu in gpus)
    script(folder / "nvidia-smi", listing or "echo 'NVIDIA-SMI has failed, version 5.3'; exit 9")
    environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", "CUDAARCHS": asked}
    result = subprocess.run(["cmake", *arguments], env=environment, capture_output=True, text=True)
    return result.returncode, " ".join((result.stdout + result.stderr).split())


def choose(folder, toolkit, *options, **machine):
    codes = " ".join(f"sm_{number}" for number in toolkit)
    nvcc = script(
        folder / "nvcc", f'[ "$1" = --version ] && echo release 13.0 || printf "%s\\n" {codes}'
    )
    options = [f"-DCMAKE_CUDA_COMPILER={nvcc}", *options]
    (folder / "choose.cmake").write_text(
        "cmake_minimum_required(VERSION 3.22)\n"
        f'include("{ROOT}/cmake/CudaArchitectures.cmake")\n'
        'lockstep_choose_architectures(chosen)\nmessage("${chosen}")\n'
    )
    return cmake(folder, *options, "-P", folder / "choose.cmake", **machine)


@pytest.mark.parametrize(
    ("toolkit", "machine", "chosen"),
    [
        (CUDA_12_0, {}, "70-real;75-real;80-real;90"),
        (CUDA_12_9, {}, "70-real;75-real;80-real;90-real;100;120-real"),
        (CUDA_13_0, {}, "75-real;80-real;90-real;100;120-real"),
        (CUDA_12_9, {"gpus": ["7.0", "7.0", "12.0"]}, "70;120"),
        (CUDA_13_0, {"gpus": ["7.0"], "asked": "80-real;90a"}, "80-real;90a"),
    ],
)
def test_the_choice(tmp_path, toolkit, machine, chosen):
    assert choose(tmp_path, toolkit, **machine) == (0, chosen)


@pytest.mark.parametrize(
    ("toolkit", "machine", "problem", "cure"),
    [
        (CUDA_13_0, {"gpus": ["9.0", "7.0"]}, "this machine is sm_70", "Install CUDA 12"),
        (CUDA_13_0, {"asked": "70-real"}, "CUDAARCHS asks for sm_70", "Install CUDA 12"),
        (CUDA_12_0, {"gpus": ["12.0"]}, "builds only 70, 75, 80", "toolkit that supports it"),
        (CUDA_12_9, {"gpus": ["6.1"]}, "this machine is sm_61", "Use a newer GPU"),
        (CUDA_13_0, {"asked": "native"}, "not as `native`", "by number"),
    ],
)
def test_a_refusal_says_what_to_do(tmp_path, toolkit, machine, problem, cure):
    status, output = choose(tmp_path, toolkit, **machine)
    assert status == 1 and problem in output and cure in output


def test_the_project_stops_with_one_message_and_remembers_no_choice(tmp_path):
    choose(tmp_path, CUDA_13_0)
    options = ["-S", ROOT, "-B", tmp_path / "build", f"-DCMAKE_CUDA_COMPILER={tmp_path / 'nvcc'}"]
    status, output = cmake(tmp_path, *options, gpus=["7.0"])
    assert status == 1 and output.count("CMake Error") == 1 and "Install CUDA 12" in output
    assert "CUDA_ARCHITECTURES" not in (tmp_path / "build" / "CMakeCache.txt").read_text()


def test_without_nccl_the_back_end_is_built_and_nccl_is_left_out(tmp_path):
    # An empty setting ends a search as a failed one does, wherever this machine has its NCCL.
    options = ["-S", ROOT, "-B", tmp_path / "build", "-DNCCL_LIBRARY=", "-DNCCL_INCLUDE_DIR="]
    status, output = cmake(tmp_path, *options, asked="80")
    assert status == 0 and "one GPU only" in output, output
    compiled = (tmp_path / "build" / "compile_commands.json").read_text()
    assert "nccl_absent.cpp" in compiled and "cuda/runtime/device.cpp" in compiled
    assert "nccl.cpp" not in compiled and "nccl_group.cpp" not in compiled
