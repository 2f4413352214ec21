"""A report's tables as lines of text."""

from collections.abc import Iterator

from rich.cells import cell_len

from ringway._bench.report.document import Report
from ringway._bench.report.parts import Cell, Table
from ringway._bench.report.words import NOTHING

_LONGEST_ASIDE = 40


def lines(report: Report) -> Iterator[str]:
    yield report.summary
    for section in report.sections:
        marks = f" [{', '.join(section.flags)}]" if section.flags else ""
        yield ""
        yield harmless(": ".join(filter(None, [section.title, section.subtitle])) + marks)
        if section.facts:
            yield harmless(", ".join(section.facts))
        for table in section.tables:
            yield from _table(table)
    notes = [f"{flag}: {meaning}" for flag, meaning in report.meanings.items()]
    notes += [f"Costs are at {report.price}."] * bool(report.price)
    notes += [harmless(report.left_out)] * bool(report.left_out)
    yield from ["", *notes] if notes else ()


def harmless(text: str) -> str:
    """A name must not move the cursor or begin a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _table(table: Table) -> Iterator[str]:
    rows = [[harmless(name) for name in table.headings]]
    rows += [[_text(cell) for cell in row] for row in table.rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    marks = [[], *([flag for cell in row for flag in cell.flags] for row in table.rows)]
    for row, raised in zip(rows, marks, strict=True):
        padded = []
        for text, width, heading in zip(row, widths, table.headings, strict=True):
            gap = " " * (width - cell_len(text))
            padded.append(text + gap if heading in table.worded else gap + text)
        yield "  ".join(["", *padded, ", ".join(raised)]).rstrip()
    if table.note:
        yield f"  {harmless(table.note)}"


def _text(cell: Cell) -> str:
    aside = cell.aside[:_LONGEST_ASIDE] + "..." * (len(cell.aside) > _LONGEST_ASIDE)
    text = "-" if cell.text == NOTHING else cell.text
    return harmless(f"{text} ({aside})" if aside else text)
