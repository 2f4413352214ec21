"""Records as CSV, a row for each."""

import csv
import io
from collections.abc import Callable, Iterator

from ringway._bench.records import Record
from ringway._bench.report import flags, run_charts, standings
from ringway._bench.report.prices import Price
from ringway._bench.report.standings import Standing

_COPIED = (
    *("id", "task", "name", "backend", "transport", "workers", "status", "seconds", "quality"),
    *("division", "seed", "batch", "device", "cores", "threads", "oversubscription", "bandwidth"),
    *("measured_bandwidth", "overlap", "compression", "sync", "bytes_sent", "data_checksum"),
    *("interrupted", "error", "verdict"),
)
_PHASES = ("data", "compute", "communication", "evaluation")
COLUMNS = (
    *_COPIED,
    *("finished", "host", "hosts", "hardware", "flags", "cost"),
    *("metric", "target", "light", "recipe_version", "steps", "peak_memory"),
    *(f"{phase}_seconds" for phase in (*_PHASES, "other")),
    *("event", "place", "score", "speedup", "efficiency", "base_workers", "bandwidth_speedup"),
    *("size", "dtype", "algbw", "busbw", "model", "fault"),
    *("case", "peer", "peer_seconds"),
)
_BEGIN_A_FORMULA = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def lines(
    records: list[Record], whole: Callable[[Record], Record], price: Price | None
) -> Iterator[str]:
    scored = {
        run.id: _scored(board.id, standing)
        for board in standings.boards(records)
        for standing in board.standings
        for run in standing.score.runs
    }
    yield _line(list(COLUMNS))
    for record in records:
        row = _own(whole(record) if record.training else record, price) | scored.get(record.id, {})
        yield _line([row.get(column) for column in COLUMNS])


def _line(values: list[object]) -> str:
    out = io.StringIO()
    csv.writer(out).writerow(_text(value) if isinstance(value, str) else value for value in values)
    return out.getvalue()


def _text(value: str) -> str:
    """A spreadsheet shows what follows an apostrophe, and does not work it out."""
    risky = value.lstrip().startswith(_BEGIN_A_FORMULA) or value.startswith(("\t", "\r", "\n"))
    return "'" * risky + value.replace("\0", "\ufffd")


def _own(record: Record, price: Price | None) -> dict[str, object]:
    row: dict[str, object] = {name: getattr(record, name) for name in _COPIED}
    row["finished"], row["host"] = record.finished.isoformat(), record.machine.host
    row["hosts"] = len(record.hosts or ()) or 1
    row["hardware"] = " + ".join(record.hardware or ())
    row["flags"] = ", ".join(flags.of([record]))
    if training := record.training:
        row |= {"target": training.target, "steps": training.steps}
        row |= {"batch": training.batch, "seed": training.seed}
        if price and record.seconds is not None:
            row["cost"] = standings.cost(record, record.seconds, price)
    if recipe := record.recipe:
        row |= recipe.model_dump(include={"metric", "target", "light"})
        row["recipe_version"] = recipe.version
    if record.ranks:
        spent = dict(run_charts.mean_phases(record))
        row |= {f"{phase}_seconds": spent.pop(phase, 0.0) for phase in _PHASES}
        row["other_seconds"] = sum(spent.values())
        row["peak_memory"] = max(account.peak_memory for account in record.ranks)
    for part in filter(None, (record.traffic, record.contest, record.balance, record.ending)):
        row |= part.model_dump(
            include={"size", "dtype", "algbw", "busbw", "model", "fault", "batch"}
        )
    if record.operation:
        row |= record.operation.model_dump(include={"case", "peer", "peer_seconds", "target"})
        row["speedup"] = record.operation.speedup.value
    return row


def _scored(event: str, standing: Standing) -> dict[str, object]:
    row: dict[str, object] = {"event": event, "place": standing.place}
    row["score"] = standing.score.seconds
    if gain := standing.by_workers:
        row |= {"speedup": gain.speedup, "efficiency": gain.efficiency}
        row["base_workers"] = gain.base.setting.workers
    if gain := standing.by_bandwidth:
        row["bandwidth_speedup"] = gain.speedup
    return row
