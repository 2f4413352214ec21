"""Give each of PoCL's threads a core of its own.

Linux often wakes them all on one core and takes milliseconds to spread them, by which time most
kernels have ended. PoCL's own POCL_AFFINITY would do, but children that are confined to other cores
would inherit it and leave those.
"""

import os
import sys
from pathlib import Path


def threads() -> set[int]:
    if sys.platform != "linux":
        return set()
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def spread(started: set[int], compute_units: int) -> None:
    """`started` appeared as the drivers loaded. Unless it is one for each core, leave it alone."""
    if not started or "POCL_AFFINITY" in os.environ:
        return
    cores = os.sched_getaffinity(0)
    if len(started) == len(cores) == compute_units:
        for thread, core in zip(sorted(started), sorted(cores), strict=True):
            os.sched_setaffinity(thread, {core})
