"""Hosts that vanish and links that fall silent, with network namespaces as the hosts."""

import subprocess

import pytest
from support import namespaces
from support.jobs import JOINED
from support.tools import require

LOOP = "print('up', flush=True)\nwhile True:\n    dist.all_reduce(torch.ones(1 << 16))"


def change(host, *words):
    subprocess.run([*host.admin_prefix, require("ip"), *words], check=True)


@pytest.fixture
def hosts(jobs):
    with namespaces.hosts(3) as made:
        entries = [namespaces.entry(host) for host in made]
        jobs.write(LOOP, f"import os\nexec({entries}[int(os.environ['RANK'])], {{}})\n{JOINED}")
        for rank in range(3):
            jobs.add(rank, 3, MASTER_ADDR=made[0].address, RINGWAY_SILENCE="4")
        jobs.await_output("up", 3)
        yield made


def headlines(done):
    assert done.codes == [1, 1, 1] and "Traceback" not in done.stderr
    return {line[9:] for line in done.said.splitlines() if line.startswith("ringway: ")}


@pytest.mark.parametrize(
    ("lost", "near", "far"), [pytest.param(2, 0, 1, marks=pytest.mark.slow), (0, 1, 2)]
)
def test_a_host_vanishes(jobs, hosts, lost, near, far):
    """Each side of the break speaks once, and both name the same host."""
    change(hosts[lost], "link", "set", "ring0", "down")
    assert headlines(jobs.finish()) == {
        f"rank {lost} is unreachable from rank {near}, which still reaches rank {far}",
        f"rank {lost} is cut off: ranks {near}, {far} are unreachable from rank {lost}",
    }


def test_a_link_that_does_not_touch_rank_0_falls_silent(jobs, hosts):
    nowhere = ["lladdr", "02:00:00:00:00:99", "dev", "ring0", "nud", "permanent"]
    change(hosts[1], "neighbour", "replace", hosts[2].address, *nowhere)
    assert headlines(jobs.finish()) == {
        "rank 1 is unreachable from rank 2, which still reaches rank 0"
    }
