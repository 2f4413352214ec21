"""Say in words whether more machines, or a faster network, would pay off."""

from collections.abc import Callable, Sequence

from ringway._bench import catalog
from ringway._bench.plan import Way
from ringway._bench.predict.projection import UNEXCHANGED, Projection, Row, Table
from ringway._core.units import format_bandwidth

LEAST_GAIN = 1.2  # Less is within a projection's error.
LEAST_EFFICIENCY = 0.5
_MOST_SURE = 8


def answer(projection: Projection) -> list[str]:
    tables = {table.placement: table for table in projection.tables if table.rows}
    if (general := tables.get("separate machines")) is None:
        return []
    hosts = tables.get("the hosts")
    if hosts and (rows := [row for row in hosts.rows if row.bandwidth]):
        return [*_machines(hosts, rows, "these hosts"), _network(general, rows[-1].machines)]
    rows = _at(general, general.rows[0].bandwidth)
    return [*_machines(general, rows, "more machines"), _network(general, None)]


def spelt(way: Way) -> str:
    """As the flags of `ringway bench` spell it."""
    if way == UNEXCHANGED:
        return "no exchange"
    return way.overlap if way.compression == "none" else f"{way.overlap} {way.compression}"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 10 else f"{ratio:.1f}x" if ratio >= 2 else f"{ratio:.2f}x"


def worthwhile(table: Table, rows: Sequence[Row], pick: Callable[[Row], Way]) -> Row | None:
    """The fastest of those that gain, and that use at least half of each machine."""

    def gain(row: Row) -> float:
        return table.speed_up(row, pick(row))

    paying = [row for row in rows if gain(row) >= max(LEAST_GAIN, LEAST_EFFICIENCY * row.machines)]
    return max(paying, key=gain, default=None)


def _exact(row: Row) -> Way:
    return row.exact


def _any(row: Row) -> Way:
    return row.lossy or row.exact


def _at(table: Table, bandwidth: int | None) -> list[Row]:
    rows = [row for row in table.rows + table.beyond if row.bandwidth == bandwidth]
    return sorted(rows, key=lambda row: row.machines)


def _claim(table: Table, row: Row, way: Way) -> str:
    gain = times(table.speed_up(row, way))
    return f"{row.machines:,} machines would train {gain} as fast as one"


def _means(way: Way) -> str:
    how = "stock DDP" if way.overlap == catalog.DDP else f'overlap "{way.overlap}"'
    return how if way.compression == "none" else f'{how} and compression "{way.compression}"'


def _machines(table: Table, rows: list[Row], what: str) -> list[str]:
    question = f"Will {what} pay off at {format_bandwidth(rows[0].bandwidth or 0)}?"
    if best := worthwhile(table, rows, _exact):
        further = " Beyond that, each is less than half used." * (best is not rows[-1])
        claim = f"{_claim(table, best, best.exact)}, with {_means(best.exact)}"
        lines = [f"{question} Yes: {claim}.{further}"]
        if best.machines > _MOST_SURE:
            lines.append(
                f"  That counts samples a second, at a batch {best.machines:,} times as large, "
                "which may learn far less from each."
            )
    else:
        first, name = rows[0], "".join(f" ({host})" for host in table.alone.hosts)
        claim = _claim(table, first, first.exact)
        gaining = [row for row in rows if table.speed_up(row, row.exact) >= LEAST_GAIN]
        if gaining and gaining[0] is not first:
            gain = times(table.speed_up(gaining[0], gaining[0].exact))
            claim += f", and {gaining[0].machines:,} only {gain}, with each less than half used"
        verdict = f"No, one machine{name} is best"
        if gaining and gaining[0] is first:
            verdict, claim = "Only in part", f"{claim}, with each less than half used"
        elif table.speed_up(first, first.exact) > 1:
            verdict = f"Hardly, so stay on one machine{name}"
        lines = [f"{question} {verdict}: {claim}."]
    lossy = worthwhile(table, rows, _any)
    to_beat = LEAST_GAIN * table.speed_up(best, best.exact) if best else 0
    if lossy and lossy.lossy and table.speed_up(lossy, lossy.lossy) > to_beat:
        claim = _claim(table, lossy, lossy.lossy)
        lines.append(f"  With {_means(lossy.lossy)}, which is lossy, {claim}.")
    return lines


def _network(table: Table, machines: int | None) -> str:
    """For so many machines, or else for as many as pay off."""
    question, present = "Will a faster network pay off?", table.rows[0].bandwidth or 0
    rates = {row.bandwidth or 0 for row in table.rows + table.beyond}
    faster = sorted(rate for rate in rates if rate > present)
    rows = _at(table, present)
    now = worthwhile(table, rows, _exact) or rows[0]
    if machines is not None:
        now = min(rows, key=lambda row: abs(row.machines - machines))
    limit = now.steps[now.exact].bottleneck
    if not faster:
        verdict = "It may" if limit == "bandwidth" else "Hardly"
        return f"{question} {verdict}: on {now.machines:,} machines the bottleneck is {limit}."

    def gain(row: Row) -> float:
        return row.throughput(row.exact) / now.throughput(now.exact)

    same = [r for rate in faster for r in _at(table, rate) if r.machines == now.machines]
    paying = [r for r in same if min(gain(r), table.speed_up(r, r.exact)) >= LEAST_GAIN]
    if paying:
        at = format_bandwidth(paying[0].bandwidth or 0)
        return f"{question} Yes: at {at}, {_claim(table, paying[0], paying[0].exact)}."
    for rate in faster if machines is None else ():
        best = worthwhile(table, _at(table, rate), _exact)
        if best and best.machines > now.machines:
            claim = _claim(table, best, best.exact)
            return f"{question} Only with more machines: at {format_bandwidth(rate)}, {claim}."
    last = same[-1]
    return (
        f"{question} No: at {format_bandwidth(faster[-1])}, {_claim(table, last, last.exact)}, and "
        f"the bottleneck is {last.steps[last.exact].bottleneck}."
    )
