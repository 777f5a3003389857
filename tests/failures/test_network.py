"""mpirun across three machines, over TCP, with the very script in jobs/."""

import re

import pytest
from lab import REPOSITORY, TIMEOUT, Fault


def train(lab, cluster, *overrides, fault=None):
    (lab.folder / "hostfile").write_text("login slots=1\nnode1 slots=1\nnode2 slots=2\n")
    script = REPOSITORY / "jobs" / "mpirun-hostfile.sh"
    words = [*cluster.on_login(), script, lab.folder / "hostfile", lab.deck, *overrides]
    return lab.start(*words, fault=fault, LOCKSTEP=str(lab.faulty))


def test_weights_equal_those_of_one_machine(lab, cluster):
    job = train(lab, cluster).ends_with(0)
    assert re.findall(r"^\d +(\S+) +CPU", job.output, re.MULTILINE) == [
        "login",
        "node1",
        "node2",
        "node2",
    ]
    assert lab.result() == lab.undisturbed(4)


@pytest.mark.parametrize(
    ("rank", "place", "step", "cut", "culprit"),
    [
        (2, "weights", 0, "ip link set eth0 down", "ranks 2-3 (node2) have"),
        (1, "backward", 3, "ip link set eth0 down", "rank 1 (node1) has"),
        (0, "evaluation", 4, "ip link set switch down", "rank 0 (login) has"),
        (3, "saving", 4, "ip link set eth0 down", "ranks 2-3 (node2) have"),
    ],
    ids=["start-up", "step", "evaluation", "save"],
)
def test_machine_is_cut_off(lab, cluster, rank, place, step, cut, culprit):
    job = train(
        lab, cluster, f"parallel.timeout={TIMEOUT}", fault=Fault("run", rank, place, step, cut)
    )
    # The device is unknown if the cut comes before the rank's second heartbeat.
    error = job.fails_in_time().error.replace(", CPU)", ")")
    assert error.startswith(f"{culprit} made no progress for {TIMEOUT} s")
    assert "cut off" in job.error
