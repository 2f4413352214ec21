"""`ringway submit status`, `logs`, `fetch`, `cancel` and `delete`."""

import contextlib
import os
import signal
import sys
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from ringway._core.errors import UsageError

if TYPE_CHECKING:
    from ringway._launch.schedulers.tickets import Ticket

_NAMING = "Its name, the start of that, or Slurm's number."
Job = Annotated[str, Argument(metavar="JOB", help=_NAMING)]
JobOrLatest = Annotated[
    str | None, Argument(metavar="JOB", help=_NAMING, show_default="the latest")
]


def announce(ticket: "Ticket", *, wait: bool) -> None:
    """The name alone goes to stdout, for a script to keep."""
    from ringway._launch.console import say

    where = f"in the namespace {ticket.namespace}"
    if ticket.scheduler == "slurm":
        where = f"as job {ticket.id}, with its log in {os.path.relpath(os.fsdecode(ticket.log))}"
    say(f"submitted {ticket.name} {where}")
    if wait:
        _follow(ticket)
    else:
        say(f"follow it with `ringway submit logs --follow {ticket.name}`")
        print(ticket.name)


def status(
    job: Annotated[str | None, Argument(metavar="JOB", help=_NAMING, show_default="all")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one job a line.")] = False,
) -> None:
    """Say where jobs stand, and why one waits or has failed."""
    import json
    from datetime import datetime

    from ringway._launch.console import say
    from ringway._launch.schedulers import following, tickets

    listed = tickets.every() if job is None else [tickets.find(job)]
    if not listed:
        say("no job has been submitted")
    width = max((len(ticket.name) for ticket in listed), default=0)
    for ticket in listed:
        try:
            state = following.state_of(ticket)
        except UsageError as error:  # One cluster that is gone must not hide the others' jobs.
            if job is not None:
                raise
            state = tickets.State("unknown", str(error).splitlines()[-1].strip())
        when = datetime.fromtimestamp(ticket.submitted).astimezone()
        if as_json:
            about = {key: getattr(ticket, key) for key in ("name", "scheduler", "id", "nodes")}
            now = {"state": state.phase, "detail": state.detail, "status": state.status}
            print(json.dumps(about | {"submitted": when.isoformat(timespec="seconds")} | now))
        else:
            where = f"{ticket.scheduler} {ticket.id}"
            print(f"{ticket.name:{width}}  {when:%F %R}  {where:14}  {following.describe(state)}")


def logs(
    job: JobOrLatest = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on to its end, and exit with its status.")
    ] = False,
) -> None:
    """Print the output of all of a job's nodes."""
    from ringway._launch.console import say
    from ringway._launch.schedulers import following, tickets

    ticket = tickets.find(job)
    if follow:
        _follow(ticket)
    _print(ticket, None, None)
    with contextlib.suppress(UsageError):  # A log on disk needs no scheduler.
        say(f"{ticket.name}: {following.describe(following.state_of(ticket))}")


def fetch(
    job: JobOrLatest = None,
    results: Annotated[
        Path | None, Option(metavar="DIR", help="In place of the folder that it was given.")
    ] = None,
) -> None:
    """Bring back the records that a job has made so far."""
    from ringway._launch.schedulers import tickets

    ticket = tickets.find(job)
    if ticket.scheduler == "slurm" and results is not None:
        raise UsageError(f"under Slurm, records go straight to {os.fsdecode(ticket.results)}")
    _fetch(ticket, results)


def cancel(job: Job) -> None:
    """End a job. Its output and its records stay."""
    from ringway._launch.console import say
    from ringway._launch.schedulers import following, tickets

    ticket = tickets.find(job)
    if (state := following.state_of(ticket)).ended:
        say(f"{ticket.name} has already ended: {following.describe(state)}")
        return
    following.cancel(ticket)
    say(f"cancelled {ticket.name}")


def delete(
    job: Job,
    force: Annotated[
        bool, Option("--force", help="Only take it off the list, as when its cluster is gone.")
    ] = False,
) -> None:
    """Fetch the records of a job that has ended, remove it from the cluster, and forget it."""
    from ringway._launch.console import say
    from ringway._launch.schedulers import following, tickets

    ticket = tickets.find(job)
    if not force:
        state = following.job_of(ticket).state()
        if not state.ended:
            raise UsageError(f"{ticket.name} is {state.phase}; cancel it first")
        if ticket.scheduler != "slurm" and state.phase != "unknown" and not _fetch(ticket, None):
            raise UsageError(
                f"{ticket.name} stays, since its log has the only copy of what was left out; "
                "fetch it with the release that its image has, or give it up with "
                f"`kubectl delete job {ticket.name}`, and try again"
            )
        following.job_of(ticket).delete()
    tickets.forget(ticket)
    say(f"deleted {ticket.name}")


def _results(ticket: "Ticket") -> Path:
    return Path(os.fsdecode(ticket.results))


def _fetch(ticket: "Ticket", results: Path | None) -> bool:
    """Whether it could read them all."""
    from ringway._bench.echoes import Collector
    from ringway._launch.schedulers import following

    collector = Collector(results := results or _results(ticket))
    if ticket.scheduler != "slurm":
        deque(collector.sift(following.job_of(ticket).lines(None)), 0)
    _say_where(ticket, results, len(collector.stored))
    return not collector.left_out


def _say_where(ticket: "Ticket", results: Path, count: int) -> None:
    from ringway._launch.console import say

    if ticket.scheduler == "slurm":
        say(f"the records of {ticket.name} are in {results}")
    else:
        say(f"brought {count} record{'s' * (count != 1)} of {ticket.name} to {results}")


def _print(ticket: "Ticket", going: Callable[[], bool] | None, results: Path | None) -> int:
    """Returns the number of records that it has stored."""
    from ringway._bench.echoes import Collector
    from ringway._launch.schedulers import following

    lines, collector = following.job_of(ticket).lines(going), Collector(results)
    lines = collector.sift(lines)
    if ticket.nodes > 1 and not ticket.sweep:
        lines = following.without_echoes(lines)
    for line in lines:
        sys.stdout.buffer.write(line)
        sys.stdout.buffer.flush()
    return len(collector.stored)


def _follow(ticket: "Ticket") -> NoReturn:
    from ringway._launch.console import say
    from ringway._launch.schedulers import following

    vigil = following.Vigil(ticket)
    try:
        count = _print(ticket, vigil, _results(ticket))
    except KeyboardInterrupt:
        say(f"{ticket.name} goes on; end it with `ringway submit cancel {ticket.name}`")
        raise typer.Exit(128 + signal.SIGINT) from None
    if count or ticket.sweep:
        _say_where(ticket, _results(ticket), count)
    say(f"{ticket.name}: {following.describe(vigil.state)}")
    raise typer.Exit(0 if vigil.state.phase == "succeeded" else vigil.state.status or 1)
