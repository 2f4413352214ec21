"""Run benchmarks on the hosts of `--hosts`."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

from msgspec.structs import replace

from ringway._bench import catalog
from ringway._bench.plan import Plan
from ringway._core.errors import UsageError
from ringway._launch.job import Job
from ringway._launch.lab.conductor import run_on_hosts
from ringway._launch.lab.hosts import Host
from ringway._launch.lab.messages import Order
from ringway._launch.lab.session import opened, refuse
from ringway._launch.lab.survey import Survey


class Lab:
    """What the hosts mean for a sweep's plans."""

    def __init__(self, hosts: Sequence[Host], note: Callable[[str], None]) -> None:
        self._hosts = hosts
        self.usual_workers = sum(host.own_ranks or 1 for host in hosts)
        if any(spec.kind != "cpu" for host in hosts for spec in host.devices):
            note("the benchmarks run on each host's CPU, whatever its devices")

    def place(self, workers: int) -> dict[str, int]:
        """One rank for each host in turn, until a host has the ranks that it was given."""
        turns = [
            host.name
            for turn in range(workers)
            for host in self._hosts
            if turn < (host.own_ranks or workers)
        ]
        if len(turns) < workers:
            raise UsageError(f"--workers {workers} is more than the hosts' {len(turns)} ranks")
        return dict(Counter(turns[:workers]))

    def refuse(
        self, benchmark: str, transport: str, bandwidth: str | None, baseline: str | None
    ) -> None:
        if bandwidth is not None:
            raise UsageError("--bandwidth imitates hosts on this one, so it cannot go with --hosts")
        if transport == "mpi":
            raise UsageError("transport mpi needs mpiexec to start the ranks, and not --hosts")
        if (benchmark == catalog.OVERLAP or baseline is not None) and self._walled:
            needs = "--baseline" if baseline else benchmark
            raise UsageError(f"{needs} needs Gloo: {self._walls()}")

    def obstacle(self, plan: Plan, backend: str) -> str | None:
        if backend == "mpi4py":
            return "mpiexec does not start the ranks of --hosts"
        if backend == "gloo" and len(plan.hosts) > 1 and plan.hosts.keys() & self._walled:
            return self._walls()
        return None

    def _walls(self) -> str:
        return (
            f"it listens on any port, and only RINGWAY_PORTS is open on {', '.join(self._walled)}; "
            "open all TCP ports between the hosts"
        )

    @cached_property
    def _walled(self) -> list[str]:
        with opened(self._hosts, {}) as session:
            refuse(session.failures.values())
            return Survey.of_sound_hosts(session).walled()


def run(
    job: Job, plan: Plan, hosts: Sequence[Host], on_line: Callable[[int, str, str], None]
) -> int:
    """The job's command begins with this host's Python, and each host puts its own there."""
    chosen = [
        replace(h, ranks=plan.hosts[h.name], devices=()) for h in hosts if h.name in plan.hosts
    ]
    order = Order(list(map(os.fsencode, job.command[1:])), under_python=True, ranks="1")
    return run_on_hosts(chosen, order, job.env, on_line=on_line)
