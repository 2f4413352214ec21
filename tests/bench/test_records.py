import json
from pathlib import Path

import pytest

from ringway._bench import records, task_tables
from ringway._core.errors import UsageError

FORMAT_1 = Path(__file__).parent / "format-1"


@pytest.mark.parametrize("name", ["task", "own-task", "collective"])
def test_format_1_opens_and_loses_nothing(name):
    def holds(new, old):
        if isinstance(old, dict):
            return all(holds(new[key], value) for key, value in old.items())
        if isinstance(old, list):
            return len(new) == len(old) and all(map(holds, new, old))
        return new == old

    path = FORMAT_1 / f"{name}.json"
    assert holds(records.load(path).model_dump(mode="json"), json.loads(path.read_text()))


def test_a_saved_record_is_one_file_that_reads_back(tmp_path):
    record = records.load(FORMAT_1 / "task.json")
    path = records.save(record, tmp_path)
    assert list(tmp_path.iterdir()) == [path]
    assert records.load(path) == record


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:100], "Invalid JSON"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format: "),
    ],
)
def test_an_unreadable_record_is_named(tmp_path, damage, message):
    path = tmp_path / "odd.json"
    path.write_text(damage((FORMAT_1 / "task.json").read_text()))
    with pytest.raises(UsageError, match=f"odd.json is not a record.*{message}"):
        records.load(path)


def test_runs_that_differ_in_method_get_a_row_each_and_only_the_columns_that_say_something():
    run = records.load(FORMAT_1 / "task.json")
    same = {"status": "reached", "compression": "none", "sync": "allreduce"}
    runs = [
        run.model_copy(update=same | changes | {"id": changes["backend"]})
        for changes in [
            {"backend": "ringway", "overlap": "full", "compression": "int8", "seconds": 2.0},
            {"backend": "gloo", "overlap": "ddp", "seconds": 9.0},
        ]
    ]
    _, heading, ours, baseline = map(str.split, task_tables.times_to_target(runs))
    assert heading[2:] == ["backend", "overlap", "compression", "time", "vs", "last"]
    assert (ours[2:5], ours[-1]) == (["ringway", "full", "int8"], "4.50x")
    assert (baseline[2:5], baseline[-1]) == (["gloo", "ddp", "none"], "-")


def test_only_runs_that_reached_the_target_get_a_ratio():
    run = records.load(FORMAT_1 / "task.json")
    runs = [
        run.ended(id=f"{n}{backend}", workers=n, backend=backend, seconds=s, status=status)
        for n, backend, s, status in [
            (2, "ringway", 2.0, "reached"),
            (2, "gloo", 5.0, "reached"),
            (4, "ringway", 2.0, "missed"),
            (4, "gloo", 5.0, "reached"),
        ]
    ]
    _, heading, two, four = task_tables.times_to_target(runs)
    assert heading.split() == ["workers", "links", "ringway", "gloo", "vs", "gloo"]
    assert two.endswith(" 2.50x")
    assert "missed in 2.00 s" in four
    assert four.endswith(" -")
