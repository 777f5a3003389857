"""The check, run as a user runs it, on faults that nvcc and ptxas really compile."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT

HERE = Path(__file__).parent


@pytest.fixture
def compile_sample(tmp_path):
    """Compiles one of samples.cu as the build does. Gives the object, and what the build shows."""

    def compile_sample(name):
        command = [ROOT / "cmake" / "keep-ptxas-report.sh", os.environ.get("CUDACXX", "nvcc")]
        command += ["-std=c++20", f"-I{ROOT}", f"-D{name}", "-Xptxas=-v", "-diag-suppress=177"]
        command += ["-gencode=arch=compute_90a,code=sm_90a", "-c", HERE / "samples.cu"]
        output = tmp_path / "sample.o"
        result = subprocess.run([*command, "-o", output], capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return output, result.stderr

    return compile_sample


def check(*arguments, expect):
    result = subprocess.run([sys.executable, HERE, *arguments], capture_output=True, text=True)
    assert result.returncode == expect, result.stdout + result.stderr
    return result.stdout + result.stderr


def test_an_old_ptxas_overwrites_queries_in_registers_and_a_new_one_does_not(compile_sample):
    sample, _ = compile_sample("QUERIES_IN_REGISTERS")
    output = check(sample, "--ptxas=oldest", expect=1)
    assert "sample: operand overwritten in a loop: HGMMA" in output
    assert "from LDSM" in output and "from F2FP" in output
    assert "1 with HGMMA, 0 findings" in check(sample, "--ptxas=newest", expect=0)


def test_queries_in_shared_memory_pass_and_what_is_absent_does_not(compile_sample):
    sample, shown = compile_sample("QUERIES_IN_SHARED_MEMORY")
    assert shown == ""
    for options in [], ["--ptxas=oldest"], ["--ptxas=newest"]:
        assert "1 with HGMMA, 0 findings" in check(sample, *options, expect=0)
    assert "no kernel for sm_80" in check(sample, "--expect=80,90a", expect=2)
    assert "no kernel has HMMA" in check(sample, "--tensor-cores", expect=1)


def test_serialised_wgmma_shows_in_the_build_and_fails(compile_sample, tmp_path):
    sample, shown = compile_sample("SERIALISED")
    assert "(C75" in shown
    assert "(C75" in check(sample, expect=1)
    assert "(C75" in check(sample, "--ptxas=newest", expect=1)
    without_report = sample.rename(tmp_path / "alone.o")
    assert "sample: serialised wgmma" in check(without_report, expect=1)
    assert "has no PTX" in check(without_report, "--ptxas=newest", expect=2)


def test_spills_fail(compile_sample):
    sample, _ = compile_sample("SPILLING")
    for options in [], ["--ptxas=oldest"], ["--ptxas=newest"], ["--allow-local=64"]:
        assert "sample: local memory" in check(sample, *options, expect=1)
    assert "allowed: sample: local memory" in check(sample, "--allow-local=1024", expect=0)


def test_a_fast_kernel_without_tensor_cores_fails(compile_sample):
    sample, _ = compile_sample("WITHOUT_TENSOR_CORES")
    assert "sample_flash: no tensor-core instruction" in check(sample, expect=1)


def test_finding_nothing_to_check_fails(compile_sample, tmp_path):
    assert "no kernel to check" in check(compile_sample("NO_KERNEL")[0], expect=2)
    assert "no kernel to check" in check(sys.executable, expect=2)
    assert "absent.o" in check(tmp_path / "absent.o", expect=2)
