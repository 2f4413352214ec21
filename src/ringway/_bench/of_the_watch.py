"""Run the benchmarks of the watch, which start their own jobs."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ringway._bench import failures, records, watch_cost
from ringway._bench.records import Record


def lines(name: str, budget: float | None, results: Path, *, as_json: bool) -> Iterator[str]:
    """Measure, store the records, and yield each line of output as soon as it is known."""
    records.prepare(results)
    measured: Iterable[Record]
    describe: Callable[[Record], str]
    if name == "failures":
        measured, describe = failures.measure(budget or failures.LIMIT), failures.row
        if not as_json:
            yield failures.HEADING
    else:
        measured, describe = [watch_cost.measure(budget or watch_cost.SECONDS)], watch_cost.summary
    for record in measured:
        records.save(record, results)
        yield record.model_dump_json() if as_json else describe(record)
