import os
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import ROOT, Program  # noqa: E402


def pytest_addoption(parser):
    parser.addoption("--build", default=ROOT / "build" / "release", help="the build folder")
    parser.addoption("--gpu", action="store_true", help="also run the tests that need a real GPU")


@pytest.fixture(scope="session")
def build(request):
    return Path(request.config.getoption("--build")).resolve()


@pytest.fixture
def lockstep(build, tmp_path):
    return Program(build / "lockstep", tmp_path)


@pytest.fixture
def simulator(build, tmp_path):
    """The same program on the device simulator."""
    if not (build / "lockstep-sim").exists():
        pytest.skip("this build has no CUDA back end, and so no simulator")
    return Program(build / "lockstep-sim", tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The public data sets that slow tests read."""
    if "LOCKSTEP_DATA" not in os.environ:
        pytest.skip("LOCKSTEP_DATA does not name a folder of real data")
    return Path(os.environ["LOCKSTEP_DATA"]).resolve()
