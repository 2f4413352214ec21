"""Count the cores that this process may really use."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores in this process's affinity mask, or its tightest cgroup quota if that is less.

    A quota is rounded down, to no less than one: threads that exceed it are all stalled until
    the next period, and every other rank then waits for them. `root` holds /proc and /sys.
    """
    if sys.platform != "linux":
        return os.cpu_count() or 1
    quotas = (_quota(group) for group in _cpu_cgroups(root))
    limits = [len(os.sched_getaffinity(0)), *(quota for quota in quotas if quota is not None)]
    return max(1, min(limits))


def _cpu_cgroups(root: Path) -> Iterator[Path]:
    """The directories of our cgroup and of its visible ancestors, under both versions."""
    paths = {}
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            paths["cgroup2"] = PurePosixPath(path)
        elif "cpu" in controllers.split(","):
            paths["cgroup"] = PurePosixPath(path)

    for line in _read(root / "proc/self/mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        kind, *_, options = source.split()
        if kind not in paths or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container often mounts only its own branch of the tree.
        branch, mount_point = mount.split()[3:5]
        top = root / mount_point.lstrip("/")
        yield top
        if paths[kind].is_relative_to(branch):
            ours = paths[kind].relative_to(branch)
            yield from (top / ancestor for ancestor in (ours, *ours.parents))


def _quota(group: Path) -> int | None:
    """The whole cores that one cgroup allows, or None if it sets no limit."""
    version_2 = _read(group / "cpu.max")
    fields = (
        version_2 or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    )
    quota, _, period = fields.partition(" ")
    return int(quota) // int(period) if quota.isdigit() and period.isdigit() else None


def _read(path: Path) -> str:
    """A file's text. Sandboxes hide these files, and then there is no limit to learn."""
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
