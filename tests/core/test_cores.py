import os
import subprocess
import sys

import pytest

from ringway._core.cores import usable_cores

V2 = "30 1 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 1 0:27 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
    "32 1 0:28 {} /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
)


@pytest.fixture
def cores_with(tmp_path, monkeypatch):
    """The count on a 64-core host with the given cgroup files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)))

    def count(membership, mounts, files):
        tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        tree |= {"proc/self/cgroup": membership, "proc/self/mountinfo": mounts}
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        return usable_cores(tmp_path)

    return count


@pytest.mark.parametrize(
    ("limit", "cores"),
    [("max 100000", 64), ("450000 100000", 4), ("50000 100000", 1), ("9900000 100000", 64)],
)
def test_version_2_quota(cores_with, limit, cores):
    assert cores_with("0::/", V2, {"cpu.max": limit}) == cores


def test_the_tightest_ancestor_wins(cores_with):
    files = {"a/cpu.max": "300000 100000", "a/b/c/cpu.max": "800000 100000", "x/cpu.max": "1 1"}
    assert cores_with("0::/a/b/c", V2, files) == 3


@pytest.mark.parametrize(("quota", "cores"), [("600000", 6), ("-1", 64)])
@pytest.mark.parametrize(("branch", "group"), [("/", "cpu/docker/1"), ("/docker/1", "cpu")])
def test_version_1_quota_on_a_host_and_in_a_container(cores_with, branch, group, quota, cores):
    files = {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": "100000"}
    assert cores_with("3:cpu,cpuacct:/docker/1\n2:cpuset:/", V1.format(branch), files) == cores


def test_hidden_cgroups_leave_the_affinity(tmp_path):
    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))


def test_affinity_is_respected():
    code = (
        "import os; from ringway._core.cores import usable_cores;"
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); print(usable_cores())"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"1\n"
