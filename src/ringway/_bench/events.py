"""How rank 0 tells the command what happened: marked lines of JSON on its stdout."""

from pydantic import BaseModel, TypeAdapter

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


class Note(BaseModel):
    """What a long micro-benchmark is at."""

    text: str


class Result(BaseModel):
    """The records of one comparison, one for each backend that took part."""

    records: list[Record]


Event = Progress | Note | Result
_ADAPTER: TypeAdapter[Event] = TypeAdapter(Event)


def emit(event: Event) -> None:
    print(_MARK + event.model_dump_json(), flush=True)


def parse(line: str) -> Event | None:
    """The event on a line, or None for any other output."""
    _, mark, payload = line.partition(_MARK)
    return _ADAPTER.validate_json(payload) if mark else None
