"""What a job asks of a scheduler, whichever it is."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ringway._core.errors import UsageError
from ringway._core.units import parse_seconds, parse_size

MOST_NODES = 1024
NODE_NAME = "_RINGWAY_NODE"  # Tells a pod which machine it is on.
_LEAST_MEMORY = 64 << 20
_CLOCK = re.compile(r"(?:([0-9]{1,3})-)?([0-9]{1,4}):([0-5][0-9]):([0-5][0-9])")
_DAYS = re.compile(r"([0-9]{1,3})\s*(?:d|days?)", re.I)
# Kubernetes allows 63 characters for a pod's host name, which adds an index to the job's.
_LONGEST_STEM = 40


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each node runs `ringway COMMAND... [flags that place it] ARGS...`. Amounts are a node's."""

    name: str
    command: Sequence[str]
    args: Sequence[str]
    sweep: bool = False
    nodes: int = 1
    ranks: int | None = None  # None where only the node can count them.
    cpus: int | None = None
    gpus: int | None = None
    memory: int | None = None
    seconds: int | None = None
    grace: float = 0.0
    env: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 1 <= self.nodes <= MOST_NODES:
            raise UsageError(f"--nodes must be from 1 to {MOST_NODES}, not {self.nodes}")
        for flag, amount in (("--gpus", self.gpus), ("--cpus", self.cpus), ("-n", self.ranks)):
            if amount is not None and amount < 1:
                raise UsageError(f"{flag} must be at least 1, not {amount}")


def new_name(given: str | None, target: str) -> str:
    """One that no other job has, and that suits a file, a host and both schedulers."""
    stem = "-".join(re.findall("[a-z0-9]+", (given or Path(target).stem).lower()))
    if given is not None and not stem:
        raise UsageError(f"--name must have a letter from a to z or a digit, not {given!r}")
    stem = stem if stem[:1].isalpha() else f"job-{stem}"
    return f"{stem[:_LONGEST_STEM].rstrip('-')}-{secrets.token_hex(3)}"


def parse_time(text: str) -> int:
    """Seconds. Slurm reads `30` as minutes and `2:30` as 150 seconds, so those are refused."""
    text = text.strip()
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = map(int, clock.groups("0"))
        total = ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    elif whole_days := _DAYS.fullmatch(text):
        total = int(whole_days[1]) * 86400
    else:
        total = round(parse_seconds(text, "--time", 1)) if text[-1:].isalpha() else 0
    if not total:
        raise UsageError(
            f"--time must be above 0 and have a unit, as in 30min, 2h, 3d or 1:30:00, not {text!r}"
        )
    return total


def parse_memory(text: str) -> int:
    if (size := parse_size(text)) < _LEAST_MEMORY:
        raise UsageError(f"--memory must have a unit and be at least 64MiB, not {text!r}")
    return size
