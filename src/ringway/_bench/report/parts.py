"""What a report is made of. The templates draw these, and the terminal prints the tables."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

from ringway._bench.report.axes import Axis
from ringway._bench.report.words import NOTHING

COLOURS = 8
_MOST_POINTS = 200
_MOST_MARKS = 48  # In a plot. With more, only the end of each line has one.


class Cell(NamedTuple):
    text: str
    aside: str = ""  # Smaller, below it.
    flags: Sequence[str] = ()
    record: str | None = None  # The id that it leads to, in the dashboard.


@dataclass
class Table:
    headings: list[str]
    rows: list[list[Cell]]
    worded: Sequence[str] = ()  # The columns that hold words. The others hold figures.
    note: str = ""
    folded: str = ""  # If so, the page shows only this until it is opened.

    def pruned(self) -> "Table":
        """Without the columns that have nothing in them."""
        kept = [
            index
            for index in range(len(self.headings))
            if any(row[index].text not in ("", "-", NOTHING) for row in self.rows)
        ]
        rows = [[row[index] for index in kept] for row in self.rows]
        headings = [self.headings[index] for index in kept]
        return Table(headings, rows, self.worded, self.note, self.folded)


def table(rows: Sequence[dict[str, Cell | str]], worded: Sequence[str] = (), **more: str) -> Table:
    """From rows that all have the same keys."""
    cells = [[c if isinstance(c, Cell) else Cell(c) for c in row.values()] for row in rows]
    return Table(list(rows[0]) if rows else [], cells, worded, **more).pruned()


class Dot(NamedTuple):
    x: float
    y: float
    tip: str = ""


class Line(NamedTuple):
    label: str
    dots: list[Dot]
    colour: int | None = None  # None for a guide, such as a target, which is dashed.


@dataclass
class Plot:
    kind: ClassVar = "plot"
    title: str
    x: Axis
    y: Axis
    lines: list[Line]
    note: str = ""

    def placed(self, line: Line) -> list[Dot]:
        """In percentages from the top left. A long line keeps its last dot and some others."""
        dots = [dot for dot in line.dots if self.x.takes(dot.x) and self.y.takes(dot.y)]
        stride = math.ceil(len(dots) / _MOST_POINTS) or 1
        return [
            Dot(self.x.place(x), round(100 - self.y.place(y), 2), tip)
            for x, y, tip in dots[:-1:stride] + dots[-1:]
        ]

    def marked(self, line: Line) -> list[Dot]:
        dots = [] if line.colour is None else self.placed(line)
        return dots[-1:] if sum(len(each.dots) for each in self.lines) > _MOST_MARKS else dots


def guide(label: str, x: Axis, level: float) -> Line:
    return Line(label, [Dot(x.low, level), Dot(x.high, level)])


class Piece(NamedTuple):
    start: float
    end: float
    colour: int
    tip: str = ""


class Bar(NamedTuple):
    label: str
    text: str
    pieces: list[Piece]
    whisker: tuple[float, float] | None = None


@dataclass
class Bars:
    kind: ClassVar = "bars"
    title: str
    x: Axis
    bars: list[Bar]
    legend: dict[str, int] = field(default_factory=dict)
    note: str = ""


@dataclass
class Section:
    id: str
    title: str
    subtitle: str = ""
    facts: Sequence[str] = ()
    flags: Sequence[str] = ()
    lead: str = ""
    tables: list[Table] = field(default_factory=list)
    charts: list[Plot | Bars] = field(default_factory=list)

    @property
    def all_flags(self) -> set[str]:
        cells = (cell for table in self.tables for row in table.rows for cell in row)
        return {*self.flags, *(flag for cell in cells for flag in cell.flags)}
