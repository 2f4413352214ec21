"""A job under Slurm, through sbatch, squeue and scancel."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ringway._core.errors import UsageError
from ringway._launch.console import say
from ringway._launch.schedulers import batch, tools
from ringway._launch.schedulers.request import Request
from ringway._launch.schedulers.tickets import State, Ticket

_WAITING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "RESV_DEL_HOLD")
_FAILURES = {
    "FAILED": "",
    "TIMEOUT": "its time ran out",
    "DEADLINE": "it could not end before its deadline",
    "OUT_OF_MEMORY": "it ran out of memory",
    "NODE_FAIL": "a node failed",
    "BOOT_FAIL": "a node did not start",
    "PREEMPTED": "another job took its nodes",
}
# What slurmstepd writes to the log, and squeue's word for each cause.
_KILLED = re.compile(r"\*\*\* JOB [0-9]+ ON \S+ CANCELLED AT \S+(?: DUE TO ([A-Z ]*[A-Z]))?")
_CAUSES = {"TIME LIMIT": "TIMEOUT", "NODE FAILURE": "NODE_FAIL", "PREEMPTION": "PREEMPTED"}
_TAIL = 1 << 20


def submit(request: Request, script: bytes, options: Sequence[str]) -> Ticket:
    if not os.access(Path.cwd(), os.W_OK):
        raise UsageError(f"the job's log goes to {Path.cwd()}, which cannot be written")
    command = ["sbatch", "--parsable", *batch.flags(request, options)]
    done = tools.ask(command, "submit the job", script)
    if done.stderr.strip():
        say(f"sbatch says:\n{tools.quoted(done.stderr)}")
    # A site's wrapper may print more.
    numbers = re.findall(r"^([0-9]+)(?:;(\S+))?$", done.stdout.decode(errors="replace"), re.M)
    number, cluster = numbers[-1] if numbers else ("", "")
    return Ticket(
        name=request.name,
        scheduler="slurm",
        nodes=request.nodes,
        id=number,
        cluster=cluster,
        log=os.fsencode(batch.log_path(request)),
    )


class SlurmJob:
    def __init__(self, ticket: Ticket) -> None:
        self._log = Path(os.fsdecode(ticket.log))
        # By name, since Slurm uses a number again and takes one that it has forgotten for an error.
        self._which = [f"--name={ticket.name}", f"--user={os.getuid()}"]
        self._which += [f"--clusters={ticket.cluster}"] * bool(ticket.cluster)

    def _ask(self, purpose: str, *command: str) -> str:
        """A filter of the user's, such as SQUEUE_PARTITION, would hide the job or spare it."""
        env = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
        return tools.ask([*command, *self._which], purpose, env=env).stdout.decode(errors="replace")

    def state(self) -> State:
        flags = ["--all", "--noheader", "--states=all", "--Format=State:|,exit_code:|,ReasonList:|"]
        said = self._ask("tell the job's state", "squeue", *flags)
        if found := re.search(r"^(\w+)\|([0-9]+)\|(.*)\|", said, re.M):
            if found[1] == "FAILED" and not self._log.exists():
                return State("failed", f"it left no log; do the nodes have {self._log.parent}?")
            raw = int(found[2])  # As wait(2) gives it.
            return _state(found[1], raw >> 8 or (raw and 128 + raw % 128), found[3])
        return self._from_the_log()

    def _from_the_log(self) -> State:
        """Slurm forgets a job five minutes after its end."""
        tail = ""
        with contextlib.suppress(OSError), self._log.open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL))
            tail = log.read().decode(errors="replace")
        statuses = re.findall(f"^{batch.LAST_WORDS}([0-9]+)$", tail, re.M)
        status = int(statuses[-1]) if statuses else None
        last_run = tail.rpartition("DUE TO JOB REQUEUE")[2]
        if killed := _KILLED.search(last_run):
            return _state(_CAUSES.get(killed[1], "CANCELLED"), status, "")
        if status is None:
            return State("unknown", "Slurm has forgotten it, and its log does not say; try sacct")
        return _state("FAILED" if status else "COMPLETED", status, "")

    def lines(self, going: Callable[[], bool] | None) -> Iterator[bytes]:
        offset, last_look = 0, going is None
        while True:
            last_look = last_look or not (going and going())
            # Opened each time, or a network disk may not show what has been added.
            with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
                log.seek(offset)
                for line in log:
                    if last_look or line.endswith(b"\n"):
                        offset += len(line)
                        yield line
            if last_look:
                return
            time.sleep(0.2)

    def cancel(self) -> None:
        self._ask("cancel the job", "scancel")

    def delete(self) -> None:
        """Slurm does that by itself, and the log is the user's."""


def _state(word: str, status: int | None, where_or_why: str) -> State:
    if word in _WAITING:
        return State("pending", where_or_why.strip("()").replace("None", ""))
    if word == "COMPLETED":
        return State("succeeded", status=0)
    if word == "CANCELLED":
        return State("cancelled")
    if word in _FAILURES:
        return State("failed", _FAILURES[word], status or None)
    return State("running", f"on {where_or_why}" if word == "RUNNING" else word.lower())
