"""How ranks tell the command what happened: marked lines of JSON on their stdout."""

import sys

from pydantic import BaseModel, TypeAdapter, ValidationError

from ringway._bench.records import Record

_MARK = "ringway-bench-event "


class Progress(BaseModel):
    """Where a task's run stands."""

    epoch: int
    step: int  # Within the epoch.
    steps: int  # In an epoch.
    seconds: float
    quality: float | None  # At the latest evaluation.
    target: float
    loss: float | None = None  # Rank 0's, in this step.


class Pulse(BaseModel):
    """What a rank has used so far. Each sends its own, about once a second of training."""

    rank: int
    seconds: float
    cpu_seconds: float
    memory: int  # Resident now.
    bytes_sent: int | None


class Draft(BaseModel):
    """What is known of a task's run so far, which is recorded if the job then fails."""

    record: Record


class Note(BaseModel):
    """What a long micro-benchmark is at."""

    text: str


class Result(BaseModel):
    """The records of one comparison, one for each backend that took part."""

    records: list[Record]


Event = Progress | Pulse | Draft | Note | Result
_ADAPTER: TypeAdapter[Event] = TypeAdapter(Event)


def emit(event: Event) -> None:
    sys.stdout.write(f"{_MARK}{event.model_dump_json()}\n")
    sys.stdout.flush()


def parse(line: str) -> Event | None:
    """The event on a line, or None for any other output."""
    _, mark, payload = line.partition(_MARK)
    try:
        return _ADAPTER.validate_json(payload) if mark else None
    except ValidationError:  # Its rank died while writing it.
        return None
