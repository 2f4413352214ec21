"""Reading a folder as people leave it."""

import codecs
import json
import os
import shutil
from pathlib import Path

import pytest
from support.results import collective, run, store

from ringway._bench.report.selection import select
from ringway._bench.report.shelf import LARGEST_FILE, Shelf
from ringway._core.errors import UsageError


def ids(records):
    return [record.id for record in records]


def test_a_brief_record_lacks_only_curves_and_ranks(tmp_path):
    store(tmp_path, original := run(name="x"))
    stock = Shelf(tmp_path).stock()
    (brief,) = stock.records
    bare = original.training.model_copy(update={"curve": [], "metrics": {}})
    assert brief == original.model_copy(update={"training": bare, "ranks": None})
    assert stock.whole(brief) == original


def test_copies_count_once_and_hidden_files_not_at_all(tmp_path):
    old, new, hidden = run(), collective(8, 1e-5), run()
    copies = store(tmp_path, old) + store(tmp_path / "from b" / "deeper", old, new)[:1]
    store(tmp_path / ".trash", hidden)
    (tmp_path / ".draft.json.part").write_text("{")
    (tmp_path / "._resource-fork.json").write_bytes(b"\0\5")
    (tmp_path / "notes.txt").write_text("x")
    (tmp_path / "loop").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "pipe.json")
    stock = Shelf(tmp_path).stock()
    assert (ids(stock.records), stock.problems) == ([new.id, old.id], [])
    assert sorted(stock.paths[old.id]) == sorted(map(str, copies))


def test_a_record_may_have_been_through_windows_or_a_later_release(tmp_path):
    (path,) = store(tmp_path, original := run())
    text = json.dumps(json.loads(path.read_text()) | {"added": [1]}, indent=1)
    path.write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    stock = Shelf(tmp_path).stock()
    assert stock.whole(stock.records[0]) == original


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda fields: json.dumps(fields)[:-40], "is damaged: it is not whole JSON"),
        (lambda fields: "", "is damaged: it is not whole JSON"),
        (lambda fields: '{"a":' + "[" * 100_000, "is damaged: it is not whole JSON"),
        (lambda fields: [1], "is no record: it has no format"),
        (lambda fields: {"traceEvents": []}, "is no record: it has no format"),
        (lambda fields: {"format": 2}, "is in format 2, and this release reads format 1"),
        (lambda fields: fields | {"workers": "many"}, "is damaged: workers: "),
        (lambda fields: fields | {"workers": 0}, "is damaged: workers cannot be 0"),
        (lambda fields: fields | {"seconds": -1}, "is damaged: seconds cannot be -1"),
        (lambda fields: fields | {"training": 3}, "is damaged: "),
        (lambda fields: {k: v for k, v in fields.items() if k != "id"}, "is damaged: it has no id"),
    ],
)
def test_a_bad_file_is_named_and_the_rest_are_read(tmp_path, spoil, cause):
    store(tmp_path, good := run())
    spoilt = spoil(run().model_dump(mode="json"))
    (tmp_path / "bad.json").write_text(spoilt if isinstance(spoilt, str) else json.dumps(spoilt))
    stock = Shelf(tmp_path).stock()
    assert ids(stock.records) == [good.id]
    assert len(stock.problems) == 1
    assert str(stock.problems[0]).startswith(f"{tmp_path / 'bad.json'} {cause}")


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "trace.json").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    assert [p.cause for p in Shelf(tmp_path).stock().problems] == [
        "is no record: it is larger than 64 MiB"
    ]


def test_two_records_with_one_id_are_named(tmp_path):
    (first,) = store(tmp_path / "a", original := run(1.0))
    (second,) = store(tmp_path / "b", run(2.0, id=original.id))
    stock = Shelf(tmp_path).stock()
    assert [record.seconds for record in stock.records] == [1.0]
    assert list(map(str, stock.problems)) == [f"{second} has the id of {first}, but differs"]


def test_damage_within_a_curve_is_found_when_it_is_needed(tmp_path):
    (path,) = store(tmp_path, run())
    path.write_text(path.read_text().replace('"epoch": 2', '"epoch": "two"'))
    stock = Shelf(tmp_path).stock()
    assert stock.whole(stock.records[0]) is stock.records[0]
    assert "training.curve.1.epoch" in stock.problems[0].cause


def test_a_shelf_follows_its_folder(tmp_path):
    shelf, first = Shelf(tmp_path / "results"), run()
    assert shelf.stock().records == []
    (path,) = store(shelf.folder / "b", first)
    text = path.read_text()
    path.write_text(text[:100])
    os.utime(path, (1, 1))
    assert len(shelf.stock().problems) == 1
    stamp = shelf.stamp()
    assert shelf.stamp() == stamp
    path.write_text(text)
    os.utime(path, (2, 2))
    assert shelf.stamp() != stamp
    assert ids(shelf.stock().records) == [first.id]
    shutil.rmtree(path.parent)
    assert shelf.stock().records == []


def test_the_first_format_is_read():
    stock = Shelf(Path(__file__).parents[1] / "bench" / "format-1").stock()
    assert {"allreduce", "digits"} <= {record.task for record in stock.records}
    assert stock.problems == []


@pytest.mark.parametrize(
    ("filters", "kept"),
    [
        ({"task": "Fashion_MNIST"}, [1]),
        ({"task": "digits, all-reduce"}, [0, 2]),
        ({"name": "NIGHT"}, [0]),
        ({"backend": "Gloo"}, [1]),
        ({"workers": "1, 4"}, [1]),
        ({"since": "2026-06-01"}, [2]),
        ({"since": "2026-06-01 12:00+02:00", "task": "digits"}, []),
        ({"since": "9999 w", "task": " ", "workers": ""}, [0, 1, 2]),
    ],
)
def test_filters(filters, kept):
    records = [
        run(name="last night", finished="2026-03-01T00:00Z"),
        run(1.0, 4, task="fashion-mnist", backend="gloo", finished="2026-03-01T00:00Z"),
        collective(8, 1e-5, finished="2026-07-01T00:00Z"),
    ]
    assert ids(select(records, **filters)) == [records[index].id for index in kept]


@pytest.mark.parametrize("since", ["01/02/2026", "yesterday", "7"])
def test_an_unclear_date_is_refused(since):
    with pytest.raises(UsageError, match="--since must be a date such as"):
        select([], since=since)
