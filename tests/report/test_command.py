"""`ringway report`: its tables, its exports, and its page in a browser."""

import csv
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mlperf_logging.compliance_checker.mlp_parser import parse_file
from support import results
from support.browser import browser, overflows, tab  # noqa: F401
from support.results import HOSTILE, run, store

from ringway._bench.report import document, mlperf, page, terminal
from ringway._bench.report.shelf import Shelf
from ringway._cli.report import report
from ringway._core.errors import UsageError

OLD = Path(__file__).parents[1] / "bench" / "format-1"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One run of the command, on records of every kind."""
    folder = tmp_path_factory.mktemp("report")
    records = results.of_every_kind()
    store(folder / "results", *records)
    (folder / "results" / "cut.json").write_text('{"format": 1, "ta')
    shutil.copy(OLD / "task.json", folder / "results")
    flags = ["--results=results", "--price=$3.60", "--csv=out/all.csv", "--mlperf=out/logs"]
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ringway", "report", *flags],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    done.folder, done.records = folder, records
    return done


def test_it_imports_no_torch(made):
    imported = re.findall(r"^import time:.*\| +(\S+)$", made.stderr, re.M)
    assert "jinja2" in imported and "torch" not in imported


def test_the_tables_rank_each_event_apart(made):
    lines = [" ".join(line.split()) for line in made.stdout.splitlines()]
    assert "2 ringway 2 unshaped 25.0 s (24.0 to 29.0 s) 3 91.00% 1.60× 80% 4.00× $0.0500" in lines
    assert "- gloo 2 unshaped missed 0 of 1 85.00% - - - -" in lines
    assert "digits: time to 90% accuracy" in lines
    assert "digits: time to 90% accuracy [open division]" in lines  # That without a recipe.
    assert "balance: 2 workers [simulated]" in lines
    assert "freeze gloo shm hangs" in lines
    assert "Costs are at $3.60 for each worker and hour." in lines
    assert "\x1b" not in made.stdout
    assert "skipped: results/cut.json is damaged" in made.stderr


def test_the_csv_has_a_row_for_each_record_and_no_formula(made):
    with (made.folder / "out" / "all.csv").open(newline="", encoding="utf-8") as file:
        rows = {row["id"]: row for row in csv.DictReader(file)}
    assert len(rows) == len(made.records) + 1
    row = rows[made.records[4].id]
    assert row["name"] == f"'{HOSTILE}"
    figures = ("seconds", "score", "speedup", "efficiency", "cost", "communication_seconds")
    assert [float(row[name]) for name in figures] == pytest.approx([16, 16, 2.5, 0.625, 0.064, 6.4])
    assert not any(cell.startswith(tuple("=+-@")) for row in rows.values() for cell in row.values())
    assert {row["size"] for row in rows.values() if row["task"] == "allreduce"} == {
        *("8", "1024", "1048576")
    }


def parsed(path):
    lines, errors = parse_file(path, ruleset="5.1.0")
    assert not errors and len(lines) == len(path.read_text().splitlines())
    return lines


def test_mlperfs_parser_finds_each_runs_time_and_curve(made):
    logs = made.folder / "out" / "logs"
    runs = [record for record in made.records if record.training]
    assert len(list(logs.iterdir())) == len(runs) + 1
    for record in runs:
        lines = parsed(logs / mlperf.file_name(record))
        last = {line.key: line for line in lines}
        assert last["submission_benchmark"].value["value"] == record.task
        assert last["global_batch_size"].value["value"] == 32 * record.workers
        assert last["run_start"].value["metadata"]["run_name"] == record.name
        status = last["run_stop"].value["metadata"]["status"]
        assert status == ("success" if record.status == "reached" else "aborted")
        milliseconds = last["run_stop"].timestamp - last["run_start"].timestamp
        assert milliseconds == 1000 * (record.seconds or 1)
        assert [line.value["value"] for line in lines if line.key == "eval_accuracy"] == [
            point.quality for point in record.training.curve
        ]


def test_a_log_stops_at_the_target_although_a_tracker_went_on(tmp_path):
    tracked = run(9.0).model_copy(update={"seconds": 6.0})
    (tmp_path / "log").write_text(mlperf.log(tracked))
    lines = parsed(tmp_path / "log")
    assert [line.timestamp - lines[0].timestamp for line in lines[-3:]] == [3000, 6000, 6000]


def test_the_page_draws_the_figures_where_its_axes_say(made, tab):  # noqa: F811
    tab.goto((made.folder / "ringway-report.html").as_uri())
    assert set(tab.locator("h3").all_inner_texts()) >= {
        *("Time to target", "Phase breakdown", "Quality curves", "Collective bandwidth", "Cost"),
        *(f"{y} against {x}" for y in ("Speed-up", "Efficiency") for x in ("workers", "bandwidth")),
    }
    chart = tab.locator("figure", has_text="Speed-up against workers")

    def middle(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2

    dot = middle(chart.locator(".c0 > svg", has_text="4 workers, unshaped: 2.50×").locator("path"))
    two, three = (middle(chart.locator("text.y", has_text=f"{n}×"))[1] for n in (2, 3))
    four = middle(chart.locator("text.x", has_text="4"))[0]
    assert dot == pytest.approx((four, (two + three) / 2), abs=2)


def test_the_page_keeps_names_as_text_and_fits_a_phone_in_the_dark(made, tab):  # noqa: F811
    tab.goto((made.folder / "ringway-report.html").as_uri())
    assert HOSTILE in tab.locator("h2 bdi").all_text_contents()
    assert HOSTILE in tab.locator("td small").all_text_contents()
    assert tab.locator("img, script, [src], a:not([href^='#'])").count() == 0
    assert "cut.json is damaged" in tab.locator("#problems").text_content()
    paper = "getComputedStyle(document.body).backgroundColor"
    light = tab.evaluate(paper)
    tab.emulate_media(color_scheme="dark")
    tab.set_viewport_size({"width": 360, "height": 700})
    assert tab.evaluate(paper) != light
    assert not overflows(tab)


def test_a_large_folder_gives_a_bounded_page_that_says_what_it_leaves_out(tmp_path):
    store(tmp_path, *(run(task=f"task {number}") for number in range(25)))
    store(tmp_path, *(run(1.0 + batch, batch=batch) for batch in range(1, 51)))
    stock = Shelf(tmp_path).stock()
    made = document.make(stock.records, stock, None)
    text = "\n".join(terminal.lines(made))
    assert "Left out: 6 older sections, of task 5, task 4" in text
    assert "Left out: 10 slower settings" in text
    assert page.render(made).count(b"<tr>") == 40 + 19 + 20


def test_a_trackers_many_phases_all_count(tmp_path):
    store(tmp_path, run(78.0, phases={f"phase {n}": float(n) for n in range(1, 13)}))
    stock = Shelf(tmp_path).stock()
    charts = document.make(stock.records, stock, None).sections[0].charts
    (phases,) = (chart for chart in charts if chart.title == "Phase breakdown")
    assert list(phases.legend)[::7] == ["phase 12", "all others"]
    assert phases.bars[0].pieces[-1][:2] == (63, 78)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"results": "none"}, "none does not exist. `ringway bench --results none` makes some"),
        ({"results": "empty"}, "empty has no records. `ringway bench --results empty` makes"),
        ({"results": "file"}, "--results must be a folder of records, and file is a file"),
        ({"task": "mnist"}, "no record in results passes the filters. Its tasks are digits"),
        ({"output": "empty"}, "--output must name a file, and empty is a folder"),
        ({"output": "file/page.html"}, "--output cannot be written to "),
        ({"csv": "page.html"}, "--output and --csv must name different files"),
        ({"csv": f"results/{'a' * 32}.json"}, "--csv would overwrite the record"),
    ],
)
def test_what_cannot_be_done_is_refused(tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    store(Path("results"), run(id="a" * 32))
    Path("empty").mkdir()
    Path("file").touch()
    flags = {"results": "results", "output": "page.html"} | flags
    with pytest.raises(UsageError, match=re.escape(message)):
        report(**{key: text if key == "task" else Path(text) for key, text in flags.items()})
    assert not Path("page.html").exists()
