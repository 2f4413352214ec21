"""Run plans as jobs, one after another, and pass on what their ranks report."""

import re
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from ringway._bench import events, idx, lab, mpi, records
from ringway._bench.plan import Plan
from ringway._bench.records import Record
from ringway._launch.job import Job
from ringway._launch.lab.hosts import Host
from ringway._launch.supervisor import run_job

_LAST_LINE_OF_TRACEBACK = re.compile(r"(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception): .*)")
_INTERRUPTED = {128 + signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT")}


class Observer(Protocol):
    def started(self, plan: Plan) -> None: ...

    def progressed(self, progress: events.Progress) -> None: ...

    def recorded(self, comparison: list[Record]) -> None: ...

    def note(self, text: str) -> None:
        """A line for the user that is no result."""


def run_plans(
    plans: list[Plan],
    observer: Observer,
    *,
    data_dir: Path | None,
    results: Path | None,
    hosts: Sequence[Host] = (),
) -> list[Record]:
    """Run every plan. One that fails leaves failed records, and the rest still run."""
    if results is not None:
        records.prepare(results)
    folder = data_dir if hosts else idx.locate_for(plans[0].benchmark, data_dir, observer.note)
    return [
        record
        for plan in plans
        for record in _run(plan.model_copy(update={"data_dir": folder}), observer, results, hosts)
    ]


def _run(
    plan: Plan, observer: Observer, results: Path | None, hosts: Sequence[Host]
) -> list[Record]:
    kept: list[Record] = []
    errors: list[str] = []

    def keep(comparison: list[Record]) -> None:
        kept.extend(comparison)
        if results is not None:
            for record in comparison:
                records.save(record, results)
        observer.recorded(comparison)

    def on_line(rank: int, _stream: str, line: str) -> None:
        match events.parse(line):
            case events.Progress() as progress:
                observer.progressed(progress)
            case events.Note() as note:
                observer.note(f"  {note.text}")
            case events.Result() as result:
                keep(result.records)
            case None:
                observer.note(f"[{'mpiexec' if plan.needs_mpi else rank}] {line.rstrip()}")
                if error := _LAST_LINE_OF_TRACEBACK.match(line):
                    errors.append(error[1])

    observer.started(plan)
    job = make_job(plan)
    status = lab.run(job, plan, hosts, on_line) if hosts else run_job(job, on_line)
    if status != 0:
        cause = ": ".join([f"the job ended with status {status}", *errors[:1]])
        keep([Record.of(plan, b, plan.transport, "failed", error=cause) for b in plan.backends])
    if status in _INTERRUPTED:  # The supervisor took the signal, which was meant for the sweep.
        raise SystemExit(status)
    return kept


def make_job(plan: Plan, program: Sequence[str] = ("-m", "ringway._bench.worker")) -> Job:
    """The job whose ranks each run `python PROGRAM PLAN`."""
    # -P: a file in the user's folder must not stand in for a module of ours or of Python's.
    command = [sys.executable, "-P", *program, plan.model_dump_json()]
    environment = {
        **({"OMP_NUM_THREADS": str(plan.threads)} if plan.threads else {}),
        "RINGWAY_TRANSPORT": plan.transport,
        "RINGWAY_REPLACE": "",  # Or "gloo" would be Ringway too.
        "RINGWAY_COMPRESSION": "",
    }
    if not plan.needs_mpi:
        return Job(command, plan.workers, bandwidth=plan.bandwidth, env=environment)
    # The supervisor watches mpiexec, which watches the ranks.
    mpiexec = mpi.mpiexec()
    assert mpiexec is not None, "a plan needs MPI only where it is installed"
    command = [mpiexec, "-n", str(plan.workers), *command]
    return Job(command, 1, env=environment | mpi.environment(plan))
