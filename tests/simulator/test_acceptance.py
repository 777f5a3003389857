"""jobs/gpu-acceptance.sh, on the simulator at toy sizes."""

import re
import subprocess

from harness import ROOT


def accept(build, output):
    command = [ROOT / "jobs" / "gpu-acceptance.sh", "--simulator", "--build", build, output]
    code = subprocess.run(command, capture_output=True, timeout=600).returncode
    summary = (output / "summary.txt").read_text()
    verdicts = re.findall(r"^(passed|skipped|FAILED) +(\S+)", summary, re.MULTILINE)
    return code, summary, {step: verdict for verdict, step in verdicts}


def test_every_step_passes(build, tmp_path):
    code, summary, verdicts = accept(build, tmp_path)
    assert code == 0, summary
    steps = ["op-tests", "doctor", "collectives", "parity-fp32", "parity-fp16", "kernels"]
    passed = dict.fromkeys([*steps, "graphs", "gpt2-fp16"], "passed")
    assert verdicts == {**passed, "families": "skipped", "compute-sanitizer": "skipped"}
    assert "no figure here says anything about a GPU" in summary


def test_it_carries_on_past_failures(build, tmp_path, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_SIM_LAUNCH_FAILS", "0:1")
    monkeypatch.setenv("LOCKSTEP_SIM_NCCL_FAILS", "0:0")
    code, summary, verdicts = accept(build, tmp_path)
    assert code == 1
    assert verdicts["op-tests"] == verdicts["gpt2-fp16"] == "FAILED"
    assert "told to fail" in summary
