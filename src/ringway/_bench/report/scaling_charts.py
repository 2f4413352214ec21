"""Charts of speed-up and efficiency, against workers and against bandwidth."""

from collections.abc import Callable, Iterator

from ringway._bench.report import axes, flags, words
from ringway._bench.report.parts import COLOURS, Dot, Line, Plot, guide
from ringway._bench.report.scaling import Gain, Series
from ringway._bench.report.standings import Board
from ringway._bench.scoring import Score
from ringway._bench.tables import plural
from ringway._core.units import format_bandwidth

_WIDEST_LINEAR = 8  # The ratio of the most workers to the fewest.
_SHARED = (
    "Without --cores, the workers of one host share its cores, so more of them add no hardware."
)


def against_workers(board: Board) -> Iterator[Plot]:
    shown, note = _best(board.by_workers)
    if not shown:
        return
    names = words.labels([series[-1].score.runs[0] for series in shown], axis="workers")
    gains = [gain for series in shown for gain in series]
    counts = sorted({gain.score.setting.workers for gain in gains})
    bases = sorted({gain.base.setting.workers for gain in gains})
    log = counts[-1] > _WIDEST_LINEAR * counts[0]
    x = axes.measured("Workers", counts, log=log)

    def lines(value: Callable[[Gain], float], form: axes.Form) -> list[Line]:
        return _lines(names, shown, lambda score: score.setting.workers, value, form)

    base = plural(bases[0], "worker") if len(bases) == 1 else "each line's fewest workers"
    title, values = f"Times as fast as {base}", [gain.speedup for gain in gains]
    values.append(min(counts[-1] / bases[0], 2 * max(values)))
    y = axes.logarithmic(title, values, _times, 2) if log else axes.linear(title, values, _times)
    ideal = [Line("ideal", [Dot(n, 1), Dot(counts[-1], counts[-1] / n)]) for n in bases]
    drawn = lines(lambda gain: gain.speedup, words.times) + ideal
    yield Plot("Speed-up against workers", x, y, drawn, " ".join([*_caveats(gains), note]).strip())
    yield _efficiency("workers", x, lines(lambda gain: gain.efficiency, words.percent))


def against_bandwidth(board: Board) -> Iterator[Plot]:
    shown, note = _best(board.by_bandwidth)
    if not shown:
        return
    names = words.labels([series[0].score.runs[0] for series in shown], axis="links")
    scores = [gain.score for series in shown for gain in series]
    rates = [score.setting.bandwidth for score in scores if score.setting.bandwidth]
    unshaped = max(rates) * max(3, (max(rates) / min(rates)) ** 0.4)

    def where(score: Score) -> float:
        return score.setting.bandwidth or unshaped

    def tick(rate: float) -> str:
        return "unshaped" if rate == unshaped else format_bandwidth(rate)

    x = axes.measured("Each worker's link (log scale)", map(where, scores), tick, log=True)
    lines = _lines(names, shown, where, lambda gain: gain.speedup, words.times)
    values = (dot.y for line in lines for dot in line.dots)
    y = axes.linear("Times as fast as on each line's slowest link", values, _times)
    note = f"Shaped links stand in for a network, on one host. {note}".strip()
    yield Plot("Speed-up against bandwidth", x, y, lines, note)

    over_fewer = {each.score.setting: each.by_workers for each in board.standings}
    known = [[over_fewer[gain.score.setting] for gain in series] for series in shown]
    found = [[gain for gain in series if gain and gain.score is not gain.base] for series in known]
    if any(found):
        lines = _lines(names, found, where, lambda gain: gain.efficiency, words.percent)
        yield _efficiency("bandwidth", x, lines)


def _caveats(gains: list[Gain]) -> Iterator[str]:
    settings = [gain.score.setting for gain in gains]
    if any(s.workers > 1 and s.device == "cpu" and not (s.cores or s.hosts) for s in settings):
        yield _SHARED
    crowded = {g.score.setting.workers for g in gains if "oversubscribed" in flags.of(g.score.runs)}
    if crowded:
        yield f"Oversubscribed at {', '.join(map(str, sorted(crowded)))} workers."


def _best(found: list[Series]) -> tuple[list[Series], str]:
    """Those with the most points, and among equals those that get fastest."""
    ranked = sorted(
        found, key=lambda gains: (-len(gains), min(g.score.seconds or 0 for g in gains))
    )
    left = f"The {COLOURS} longest of {len(found):,} lines." * (len(found) > COLOURS)
    return ranked[:COLOURS], left


def _lines(
    names: list[str],
    shown: list[Series],
    where: Callable[[Score], float],
    value: Callable[[Gain], float],
    form: axes.Form,
) -> list[Line]:
    """Of several scores at one place, a series has the fastest first, and the line takes that."""
    lines = []
    for colour, (name, series) in enumerate(zip(names, shown, strict=True)):
        dots: dict[float, Dot] = {}
        for gain in series:
            run, x = gain.score.runs[0], where(gain.score)
            setting = f"{name}, {plural(run.workers, 'worker')}, {words.links(run)}"
            tip = f"{setting}: {form(value(gain))}, {words.duration(gain.score.seconds)}"
            dots.setdefault(x, Dot(x, value(gain), tip))
        lines += [Line(name, list(dots.values()), colour)] * bool(dots)
    return lines


def _efficiency(against: str, x: axes.Axis, lines: list[Line]) -> Plot:
    values = [1, *(dot.y for line in lines for dot in line.dots)]
    y = axes.linear("Share of the ideal speed-up from more workers", values, words.percent)
    return Plot(f"Efficiency against {against}", x, y, [*lines, guide("ideal", x, 1)])


def _times(value: float) -> str:
    return f"{value:.4g}×"
