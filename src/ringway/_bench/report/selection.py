"""Choose among records, as the flags of `ringway report` and the dashboard's queries do."""

import time
from collections.abc import Callable, Iterable
from datetime import datetime

from ringway._bench import catalog
from ringway._bench.options import numbers
from ringway._bench.records import Record
from ringway._core.errors import UsageError

_AGES = {"m": 60, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_MOST_WORKERS = 10**6  # A Tracker may have any number.


def select(
    records: Iterable[Record],
    *,
    task: str | None = None,
    name: str | None = None,
    backend: str | None = None,
    workers: str | None = None,
    since: str | None = None,
) -> list[Record]:
    """Those that pass every filter. A blank one passes all."""
    tests: list[Callable[[Record], bool]] = []
    if task and task.strip():
        tasks = _spellings(task)
        tests.append(lambda record: catalog.bare(record.task) in tasks)
    if backend and backend.strip():
        backends = _spellings(backend)
        tests.append(lambda record: catalog.bare(record.backend) in backends)
    if name:
        part = name.casefold()
        tests.append(lambda record: part in (record.name or "").casefold())
    if workers and workers.strip():
        counts = numbers(workers, "--workers", _MOST_WORKERS, "1,2,4")
        tests.append(lambda record: record.workers in counts)
    if since and since.strip():
        moment = _moment(since.strip())
        tests.append(lambda record: record.finished.timestamp() >= moment)
    return [record for record in records if all(test(record) for test in tests)]


def _spellings(text: str) -> set[str]:
    """A comma list's items, and the whole of it, since a Tracker's task may have a comma."""
    return {catalog.bare(item) for item in [text, *text.split(",")]}


def _moment(text: str) -> float:
    count = text.rstrip("mindhw ")
    if count.isdecimal() and len(count) < 10 and (unit := text[len(count) :].strip()) in _AGES:
        return time.time() - int(count) * _AGES[unit]
    try:
        return datetime.fromisoformat(text).timestamp()
    except (ValueError, OverflowError):
        raise UsageError(
            "--since must be a date such as 2026-03-01 or 2026-03-01T14:00, or an age such as "
            f"30min, 12h or 7d, not {text!r}"
        ) from None
