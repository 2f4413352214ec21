"""How much of its time a measurement lost to other programs, and to other virtual machines."""

from pathlib import Path
from time import perf_counter

import psutil

_SCHEDULER = Path("/proc/thread-self/schedstat")


class Disturbance:
    """Counts from when it is made, on one thread. Each figure is a share of that time."""

    def __init__(self) -> None:
        self._start, self._queued, self._stolen = perf_counter(), _queued(), _stolen()

    def queued(self) -> float:
        """This thread waited for a core."""
        return (_queued() - self._queued) / (perf_counter() - self._start)

    def stolen(self) -> float:
        """The hypervisor gave a core to another machine."""
        return (_stolen() - self._stolen) / (perf_counter() - self._start)


def _queued() -> float:
    return int(_SCHEDULER.read_text().split()[1]) / 1e9 if _SCHEDULER.exists() else 0.0


def _stolen() -> float:
    cores = psutil.cpu_times(percpu=True)
    return float(sum(core.steal for core in cores)) / len(cores)
