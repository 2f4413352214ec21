"""Records as lines of text. The first backend of a comparison is set against the others."""

import math
from collections.abc import Iterable, Sequence

from ringway._bench import catalog
from ringway._bench.plan import Plan
from ringway._bench.records import Record
from ringway._core.cores import usable_cores
from ringway._core.units import format_bandwidth

# The widths are fixed, since rows are printed as they are measured.
_COLLECTIVE_COLUMNS = {
    "size (B)": 11,
    "count": 10,
    "type": 8,
    "backend": 7,
    "transport": 9,
    "time (us)": 9,
    "algbw (GB/s)": 12,
    "busbw (GB/s)": 12,
    "#wrong": 6,
}
_STEP_COLUMNS = {"backend": 7, "transport": 9, "step (ms)": 9, "#wrong": 6}
_RATIO_WIDTH = 9


def title(plan: Plan) -> str:
    workers = f"{_plural(plan.workers, 'worker')} on {_plural(usable_cores(), 'core')}"
    links = f", {format_bandwidth(plan.bandwidth)} links" if plan.bandwidth else ""
    return f"{plan.benchmark}, {workers}{links}"


def heading(plan: Plan) -> str:
    """What stands above a micro-benchmark's rows."""
    return _line(plan, [*_columns(plan), *(f"vs {name}" for name in plan.backends[1:])])


def rows(plan: Plan, comparison: list[Record]) -> Iterable[str]:
    """A micro-benchmark's row for each backend that was timed."""
    for record in comparison:
        if record.timing is None or record.seconds is None:
            continue
        cells: list[object] = [record.backend, record.transport]
        if traffic := record.traffic:
            cells = [traffic.size, traffic.count, traffic.dtype if traffic.size else "-", *cells]
            rates = (traffic.algbw / 1e9, traffic.busbw / 1e9)
            cells += [_figure(record.seconds * 1e6), *map(_figure, rates)]
        else:
            cells.append(_figure(record.seconds * 1e3))
        cells.append(record.timing.wrong)
        if record.backend == plan.backends[0]:
            cells += [_ratio(record.timing.speedup[name]) for name in plan.backends[1:]]
        yield _line(plan, cells)


def times_to_target(records: list[Record]) -> Iterable[str]:
    """A task's runs, with a row for each setting and the backends side by side."""
    backends = list(dict.fromkeys(record.backend for record in records))
    settings: dict[tuple[int | None, int], list[Record]] = {}
    for record in records:
        settings.setdefault((record.bandwidth, record.workers), []).append(record)

    table = [["workers", "links", *backends, *(f"vs {name}" for name in backends[1:])]]
    for (bandwidth, workers), runs in settings.items():
        links = format_bandwidth(bandwidth) if bandwidth else "unshaped"
        ratios = [_speedup(runs[0], other) for other in runs[1:]]
        table.append([str(workers), links, *map(_outcome, runs), *ratios])

    targets = {record.training.target for record in records if record.training}
    goal = f"{targets.pop() * 100:g}% held-out accuracy" if targets else "its target"
    yield f"{records[0].task}: time to {goal}"
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for cells in table:
        yield "   ".join(cell.rjust(width) for cell, width in zip(cells, widths, strict=True))


def _outcome(run: Record) -> str:
    if run.training is None:
        return run.status
    time = f"{run.seconds:.2f} s" if run.status == "reached" else f"missed in {run.seconds:.2f} s"
    return f"{time} ({run.quality:.2%}, {_plural(len(run.training.curve), 'epoch')})"


def _speedup(ours: Record, theirs: Record) -> str:
    if ours.status == theirs.status == "reached" and ours.seconds and theirs.seconds:
        return _ratio(theirs.seconds / ours.seconds)
    return "-"


def _columns(plan: Plan) -> dict[str, int]:
    return _STEP_COLUMNS if plan.benchmark == catalog.DDP_STEP else _COLLECTIVE_COLUMNS


def _line(plan: Plan, cells: Sequence[object]) -> str:
    widths = [*_columns(plan).values(), *[_RATIO_WIDTH] * len(plan.backends)]
    return " ".join(f"{cell:>{width}}" for cell, width in zip(cells, widths, strict=False))


def _figure(value: float, digits: int = 4) -> str:
    """So many digits, never with an exponent."""
    decimals = digits - 1 - math.floor(math.log10(value)) if value else 0
    return f"{value:.{min(max(decimals, 0), 6)}f}"


def _ratio(value: float) -> str:
    return f"{_figure(value, 3)}x"


def _plural(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
