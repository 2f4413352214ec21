"""Remember each job that was submitted, so that a later command can find it by name."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, Protocol

import msgspec
import platformdirs
from msgspec import Struct, field

from ringway._core.errors import UsageError

Phase = Literal["pending", "running", "succeeded", "failed", "cancelled", "unknown"]


class State(Struct, frozen=True):
    """`unknown` is a job that has ended, and of which the scheduler has kept nothing."""

    phase: Phase
    detail: str = ""
    status: int | None = None  # The exit status, where the job has one.

    @property
    def ended(self) -> bool:
        return self.phase not in ("pending", "running")


class Ticket(Struct, kw_only=True):
    format: Literal[1] = 1
    name: str
    scheduler: Literal["slurm", "kubernetes"]
    nodes: int
    submitted: float = field(default_factory=time.time)
    sweep: bool = False
    results: bytes = b""  # The folder on this machine. A path need not be text.
    cancelled: bool = False
    end: State | None = None  # Schedulers forget.

    # Slurm.
    id: str = ""
    cluster: str = ""
    log: bytes = b""

    # Kubernetes.
    context: str = ""
    namespace: str = ""


class Submitted(Protocol):
    """A job in a scheduler's hands. Each method raises UsageError if that does not answer."""

    def state(self) -> State: ...

    def lines(self, going: Callable[[], bool] | None) -> Iterator[bytes]:
        """The output so far or, with `going`, all that there is once it returns False."""

    def cancel(self) -> None:
        """End it, and keep its output."""

    def delete(self) -> None:
        """Remove what the scheduler keeps of a job that has ended."""


def prepare() -> Path:
    """The tickets' folder. Learn before a job is submitted that it could not be remembered."""
    folder = platformdirs.user_state_path("ringway") / "submitted"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"cannot keep the list of jobs in {folder}: {error.strerror}; "
            "set XDG_STATE_HOME to a folder that can be written"
        ) from None
    return folder


def save(ticket: Ticket) -> None:
    path = prepare() / f"{ticket.name}.json"
    draft = path.with_suffix(f".{time.monotonic_ns()}.part")
    try:
        draft.write_bytes(msgspec.json.encode(ticket))
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"cannot note {ticket.name} in {path}: {error.strerror}") from None


def forget(ticket: Ticket) -> None:
    (prepare() / f"{ticket.name}.json").unlink(missing_ok=True)


def load(name: str) -> Ticket:
    path = prepare() / f"{name}.json"
    try:
        return msgspec.json.decode(path.read_bytes(), type=Ticket)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"cannot read {path} ({error}); remove it to forget that job") from None


def every() -> list[Ticket]:
    """Oldest first."""
    found = (load(path.stem) for path in prepare().glob("*.json"))
    return sorted(found, key=lambda ticket: ticket.submitted)


def find(wanted: str | None) -> Ticket:
    """By its name, the start of that, or Slurm's number. With None, the latest."""
    if not (known := every()):
        raise UsageError("no job has been submitted from this account with `ringway submit`")
    if wanted is None:
        return known[-1]
    exact = [ticket for ticket in known if wanted and wanted in (ticket.name, ticket.id)]
    found = exact or [ticket for ticket in known if wanted and ticket.name.startswith(wanted)]
    if not found:
        raise UsageError(f"there is no job {wanted!r}; `ringway submit status` lists them")
    if len(found) > 1:
        names = ", ".join(ticket.name for ticket in found[-5:])
        raise UsageError(f"{len(found)} jobs fit {wanted!r}, such as {names}; give the whole name")
    return found[0]
