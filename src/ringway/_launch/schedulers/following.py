"""Keep up with a submitted job, under either scheduler."""

import math
import re
import time
from collections.abc import Iterable, Iterator

from ringway._core.errors import UsageError
from ringway._launch.console import say
from ringway._launch.schedulers import tickets
from ringway._launch.schedulers.tickets import State, Submitted, Ticket

_LABELLED = re.compile(rb"\[ *[0-9]+\] ")
_LONGEST_PAUSE = 15.0  # Between questions. A scheduler serves many users.
_PATIENCE = 600.0  # With a scheduler that does not answer.


def job_of(ticket: Ticket) -> Submitted:
    if ticket.scheduler == "slurm":
        from ringway._launch.schedulers.slurm import SlurmJob

        return SlurmJob(ticket)
    from ringway._launch.schedulers.kubernetes import KubernetesJob

    return KubernetesJob(ticket)


def state_of(ticket: Ticket) -> State:
    """An ending is noted, and the scheduler is not asked again."""
    if ticket.end is not None:
        return ticket.end
    state = job_of(ticket).state()
    if state.phase == "unknown" and ticket.cancelled:
        state = State("cancelled")
    if state.ended and state.phase != "unknown":  # A log on a network disk may yet appear.
        ticket.end = state
        tickets.save(ticket)
    return state


def describe(state: State) -> str:
    status = f" with status {state.status}" if state.status else ""
    return f"{state.phase}{status}" + f": {state.detail}" * bool(state.detail)


def cancel(ticket: Ticket) -> None:
    job_of(ticket).cancel()
    ticket.cancelled = True
    tickets.save(ticket)


class Vigil:
    """Called often, it says whether the job goes on, and tells the user why it has to wait."""

    def __init__(self, ticket: Ticket) -> None:
        self.state = State("pending")
        self._ticket = ticket
        self._begun = self._answered = time.monotonic()
        self._due = -math.inf
        self._told: set[str] = set()

    def __call__(self) -> bool:
        if (now := time.monotonic()) >= self._due and not self.state.ended:
            self._ask(now)
            self._due = time.monotonic() + min(_LONGEST_PAUSE, 1 + (now - self._begun) / 20)
        return not self.state.ended

    def _ask(self, now: float) -> None:
        try:
            self.state = state_of(self._ticket)
        except UsageError as error:
            if self._due == -math.inf or now - self._answered > _PATIENCE:
                raise
            self._tell(f"{error}\nTrying again for {_PATIENCE / 60:.0f} minutes.")
            return
        self._answered = now
        if self.state.phase == "pending" and self.state.detail:
            self._tell(f"{self._ticket.name} is {describe(self.state)}")

    def _tell(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            say(text)


def without_echoes(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Each node's launcher prints the whole verdict. Pass on all that ranks say, and that once."""
    said: set[bytes] = set()
    echoing = False
    for line in lines:
        if not _LABELLED.match(line):
            if line.startswith(b"ringway: "):
                echoing = line in said
            if echoing and line in said:
                continue
            said.add(line)
        yield line
