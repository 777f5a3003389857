import atexit
import gc
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

# Tests run side by side. PyTorch's idle threads would spin, and take the cores from those at work.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

pytest.register_assert_rewrite("harness")

from harness import ROOT, Program, tiny_deck  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--build", default=ROOT / "build" / "release", help="the build folder")
    parser.addoption("--gpu", action="store_true", help="use a real GPU, also as the simulator")


def pytest_itemcollected(item):
    if "simulator" in item.fixturenames:
        item.add_marker("cuda")


@pytest.hookimpl(hookwrapper=True)
def pytest_collection():
    """Importing PyTorch makes a million objects, which the garbage collector need never visit."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
    atexit.register(gc.unfreeze)  # or extension modules report leaks


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


@pytest.fixture
def lockstep(build, tmp_path):
    """On the CPU, also where there is a GPU."""
    hidden = {"CUDA_VISIBLE_DEVICES": ""} if shutil.which("nvidia-smi") else {}
    return Program(build / "lockstep", tmp_path, env=hidden)


def require_nccl(build):
    cache = (build / "CMakeCache.txt").read_text()
    if re.search(r"^NCCL_(LIBRARY|INCLUDE_DIR):\w+=(.*-NOTFOUND)?$", cache, re.MULTILINE):
        pytest.skip("this build has no NCCL, and so no job on several GPUs")


class Simulator(Program):
    def __call__(self, *arguments, ranks=None, env=None, **options):
        if ranks and ranks > 1:
            require_nccl(self.path.parent)
        # Or a broken kernel would step down, and its test pass on another.
        env = {"LOCKSTEP_STRICT_KERNELS": "1", **(env or {})}
        return super().__call__(*arguments, ranks=ranks, env=env, **options)

    def counted(self, *overrides, env=None, **options):
        """Trains, and gives the run and each rank's counts."""
        folder = self.folder / f"counts-{self.runs}"
        env = {"LOCKSTEP_SIM_REPORT": str(folder), **(env or {})}
        run = self.train("device=cuda", *overrides, env=env, **options)
        return run, [json.loads(file.read_text()) for file in sorted(folder.iterdir())]

    def plan_for(self, *overrides, deck=None, ranks=None, **_):
        words = [*(deck or tiny_deck()), "device=cuda", *overrides, "--ranks", ranks or 1, "--json"]
        return json.loads(self("plan", *words).stdout)

    def train_as_planned(self, *overrides, deck=None, ranks=None, **options):
        """Holds the fullest rank to `plan`. Gives the run, the plan and each rank's bytes."""
        run, reports = self.counted(*overrides, deck=deck, ranks=ranks, **options)
        plan = self.plan_for(*overrides, deck=deck, ranks=ranks)
        allocated = [report["bytes_at_last_launch"] for report in reports]
        assert max(allocated) == plan["peak_bytes"] - plan["reserve_bytes"]
        return run, plan, allocated


class Card(Simulator):
    """Takes the simulator's place, in tests that need none of its counts or planted faults."""

    def __call__(self, *arguments, env=None, **options):
        if any(name.startswith("LOCKSTEP_SIM_") for name in env or {}):
            pytest.skip("it needs the simulator itself")
        env = {"LOCKSTEP_STRICT_KERNELS": "1", "LOCKSTEP_SHARE_GPU": "1", **(env or {})}
        return Program.__call__(self, *arguments, env=env, **options)

    def train_as_planned(self, *overrides, **options):
        run = self.train("device=cuda", *overrides, **options)
        return run, self.plan_for(*overrides, **options), None


@pytest.fixture
def nccl(build):
    """For tests that start several simulated GPUs with a launcher of their own."""
    require_nccl(build)


@pytest.fixture
def simulator(build, tmp_path, request):
    """The same program on the device simulator."""
    if request.config.getoption("--gpu"):
        return Card(build / "lockstep", tmp_path, runs=100)  # in other folders than `lockstep`'s
    if not (build / "lockstep-sim").exists():
        pytest.skip("this build has no CUDA back end, and so no simulator")
    return Simulator(build / "lockstep-sim", tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The public data sets that slow tests read."""
    if "LOCKSTEP_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_DATA does not name a folder of real data")
    return Path(os.environ["LOCKSTEP_DATA"]).resolve()


@pytest.fixture
def probe(build):
    """Gives the answers of tokenizer/probe.cpp, or of chat/probe.cpp, to some requests."""

    def ask(*requests, program="text_probe"):
        lines = "".join(json.dumps(request, default=str) + "\n" for request in requests)
        done = subprocess.run(
            [build / "tests" / program], input=lines.encode(), capture_output=True
        )
        assert done.returncode == 0, done.stderr
        answers = [json.loads(line) for line in done.stdout.splitlines()]
        assert len(answers) == len(requests)
        return answers

    return ask
