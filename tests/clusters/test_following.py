"""The list of jobs, and what is taken from a job's output."""

import json
from pathlib import Path

import pytest

from ringway._bench import records
from ringway._bench.echoes import Collector, Echo
from ringway._core import settings
from ringway._core.errors import UsageError
from ringway._launch.schedulers import following, tickets

STORED = Path(__file__).parents[1] / "bench/format-1"


@pytest.fixture(autouse=True)
def own_list(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def test_a_job_is_found_by_any_name_that_fits_it_alone():
    for number, name in enumerate(["train-aa11", "train-ab22", "digits-cc33"]):
        ticket = tickets.Ticket(name=name, scheduler="slurm", nodes=1, id=str(number))
        ticket.submitted = number
        tickets.save(ticket)
    found = [tickets.find(wanted).id for wanted in ("train-aa11", "train-ab", "1", "d", None)]
    assert found == ["0", "1", "1", "2", "2"]
    for wanted, message in (("train", "2 jobs fit"), ("", "no job ''"), ("../x", "no job")):
        with pytest.raises(UsageError, match=message):
            tickets.find(wanted)


def test_a_ticket_of_format_1_opens(desk):
    end = {"phase": "failed", "detail": "its time ran out", "status": 143}
    stored = {"format": 1, "name": "a-1", "scheduler": "slurm", "nodes": 2, "id": "7", "end": end}
    (tickets.prepare() / "a-1.json").write_text(json.dumps(stored | {"submitted": 1.8e9}))
    assert desk.ok("status").endswith("slurm 7         failed with status 143: its time ran out\n")


def test_a_verdict_is_shown_once_and_nothing_else_is_lost():
    verdict = [b"ringway: rank 1 raised ValueError\n", b"  ^^^\n", b"  ^^^\n", b"ValueError\n"]
    loss, other = b"[ 3] loss 0.5\n", b"srun: error: n2: task 1: Exited with exit code 1\n"
    lines = [loss, loss, *verdict, verdict[0], loss, other, *verdict[1:], *verdict]
    assert list(following.without_echoes(lines)) == [loss, loss, *verdict, loss, other]


def test_a_volumes_other_files_stay_out_of_the_log(tmp_path, capfdbinary, monkeypatch):
    monkeypatch.setenv(settings.SCHEDULER, "kubernetes")
    (tmp_path / "settings.json").write_text('{"password": "hunter2"}')
    Echo(tmp_path).finish()
    assert capfdbinary.readouterr().out == b""


def test_records_survive_a_log_that_has_lost_its_start(tmp_path, capfdbinary, monkeypatch):
    monkeypatch.setenv(settings.SCHEDULER, "kubernetes")
    echo = Echo(STORED)
    echo.new_records()
    echo.write(b"x" * (11 << 20))
    capfdbinary.readouterr()
    echo.finish()
    lines = capfdbinary.readouterr().out.splitlines(keepends=True)

    collector = Collector(tmp_path / "results")
    assert list(collector.sift([b"a table\n", *lines, *lines, lines[0][:60]])) == [b"a table\n"]
    assert b"left out a record" in capfdbinary.readouterr().err
    brought, sent = (
        sorted(map(records.load, folder.glob("*.json")), key=lambda record: record.id)
        for folder in (tmp_path / "results", STORED)
    )
    assert brought == sent and len(sent) >= 2
