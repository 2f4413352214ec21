"""`ringway report`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from ringway._cli.results import Results
from ringway._core.errors import UsageError

_FILTERS = "Filters"
_MOST_PROBLEMS = 20

PriceText = Annotated[
    str | None,
    Option(
        "--price",
        metavar="AMOUNT",
        help="Show costs at this price of one worker for an hour, such as 2.50 or 2.50EUR. "
        "12/host is the price of one host for an hour.",
    ),
]


def _filter(metavar: str, text: str) -> object:
    return Option(metavar=metavar, help=text, rich_help_panel=_FILTERS)


def report(
    results: Results = None,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="The HTML page to write.")
    ] = Path("ringway-report.html"),
    price: PriceText = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a row of CSV for each record.")
    ] = None,
    mlperf: Annotated[
        Path | None, Option(metavar="DIR", help="Also write an MLPerf log for each run.")
    ] = None,
    task: Annotated[str | None, _filter("NAME,...", "Tasks or micro-benchmarks.")] = None,
    name: Annotated[str | None, _filter("TEXT", "A part of the records' name.")] = None,
    backend: Annotated[str | None, _filter("NAME,...", "Backends.")] = None,
    workers: Annotated[str | None, _filter("N,...", "Numbers of ranks.")] = None,
    since: Annotated[str | None, _filter("WHEN", "A date, or an age such as 12h or 7d.")] = None,
) -> None:
    """Print the results as tables, and write them as one page with charts."""
    from ringway._bench import records
    from ringway._bench.report import (
        document,
        files,
        page,
        prices,
        selection,
        shelf,
        spreadsheet,
        terminal,
        words,
    )

    hourly, folder = prices.parse(price), records.folder(results)
    stock = shelf.opened(folder).stock()
    output, csv = output.expanduser(), csv and csv.expanduser()
    files.check(stock, {"--output": output, "--csv": csv})
    chosen = selection.select(
        stock.records, task=task, name=name, backend=backend, workers=workers, since=since
    )
    try:
        if not stock.records:
            state = "has no records" if folder.exists() else "does not exist"
            raise UsageError(
                f"{folder} {state}. `ringway bench{f' --results {folder}' * bool(results)}` makes "
                "some in a minute, and --results names another folder"
            )
        if not chosen:
            tasks = terminal.harmless(words.some((record.task for record in stock.records), 12))
            raise UsageError(f"no record in {folder} passes the filters. Its tasks are {tasks}")
        made = document.make(chosen, stock, hourly)
        files.write(output, [page.render(made)], "--output")
        written = [str(output)]
        if csv:
            rows = spreadsheet.lines(chosen, stock.whole, hourly)
            files.write(csv, map(page.encoded, rows), "--csv")
            written.append(str(csv))
        if mlperf:
            count = files.write_logs(mlperf.expanduser(), chosen, stock)
            written.append(f"{count:,} MLPerf log{'s' * (count != 1)} in {mlperf}")
        text = "\n".join(terminal.lines(made))
        print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding), flush=True)
    finally:
        for problem in stock.problems[:_MOST_PROBLEMS]:
            print(f"ringway: skipped: {terminal.harmless(str(problem))}", file=sys.stderr)
        if len(stock.problems) > _MOST_PROBLEMS:
            print(
                f"ringway: skipped {len(stock.problems) - _MOST_PROBLEMS:,} more", file=sys.stderr
            )
    print(f"\nWrote {', '.join(written)}", file=sys.stderr)
