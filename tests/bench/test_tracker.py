import contextlib
import math
import os
import platform
import re
import socket
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support.ranks import Ranks

import ringway
from ringway._bench import meter, records, scoring
from ringway._core.errors import UsageError


def test_a_plain_loop(tmp_path):
    qualities = iter([0.5, 0.95, 0.7])
    with ringway.Tracker("mine", metric="F1", target=0.9, batch=4, results=tmp_path) as tracker:
        met = []
        for _ in range(3):
            for number in tracker.steps(range(2)):
                with tracker.phase("outer"), tracker.phase("inner"):
                    time.sleep(0.02)
                tracker.log(loss=torch.tensor([number + 0.5], requires_grad=True), odd=math.nan)
            met.append(tracker.evaluated(next(qualities)))
    record = records.load(tracker.path)
    assert met == [False, True, False]
    assert (record.task, record.status, record.workers, record.quality) == (
        "mine",
        "reached",
        1,
        0.95,
    )
    curve, metrics = record.training.curve, record.training.metrics
    assert [(point.epoch, point.step) for point in curve] == [(1, 2), (2, 4), (3, 6)]
    assert record.seconds == curve[1].seconds >= 0.08
    assert [(point.step, point.value) for point in metrics["loss"][:2]] == [(1, 0.5), (2, 1.5)]
    assert {point.value for point in metrics["odd"]} == {None}
    (account,) = record.ranks
    assert set(account.phases) == {"data", "outer", "inner", "other"}
    assert account.phases["inner"] >= 0.12
    wall = (record.finished - record.started).total_seconds()
    assert curve[2].seconds <= sum(account.phases.values()) <= wall
    assert scoring.event_of(record).division == "open"


@pytest.mark.parametrize(
    ("target", "error", "status"),
    [
        (None, None, "reached"),
        (0.1, None, "missed"),
        (None, SystemExit(0), "reached"),
        (0.1, ValueError("no\ngood"), "failed"),
        (0.1, KeyboardInterrupt(), "failed"),
    ],
)
def test_every_ending_is_recorded(tmp_path, target, error, status):
    tracker, raised = (
        ringway.Tracker("t", target=target, higher_is_better=False, results=tmp_path),
        None,
    )
    try:
        with tracker:
            tracker.evaluated(0.2)
            if error:
                raise error
    except BaseException as caught:
        raised = caught
    record = records.load(tracker.path)
    assert (raised, record.status, record.quality) == (error, status, 0.2)
    assert record.interrupted == isinstance(error, KeyboardInterrupt)
    if isinstance(error, ValueError):
        assert (record.error, record.verdict) == ("ValueError: no", "ValueError: no\ngood")


def test_ranks_share_one_record_in_which_waiting_is_communication(shared, tmp_path):
    def loop(rank):
        model = torch.nn.Linear(100, 100)
        model, optimizer = ringway.parallelize(model, torch.optim.SGD(model.parameters(), 0.1))
        with ringway.Tracker("pair", results=tmp_path) as tracker:
            for batch in tracker.steps(torch.ones(4, 1, 100)):
                with tracker.phase("compute"):
                    time.sleep(0.2 * rank)
                    model(batch).sum().backward()
                    optimizer.step()
        return tracker.path

    path, none = shared(2).run(loop)
    assert none is None and list(tmp_path.iterdir()) == [path]
    record = records.load(path)
    assert (record.backend, record.transport, record.workers) == ("ringway", "shm", 2)
    assert record.bytes_sent == pytest.approx(4 * 10100, rel=0.05)
    waiter, sleeper = (account.phases for account in record.ranks)
    assert sleeper["compute"] >= 0.8 and waiter["communication"] > waiter["compute"]


def test_a_long_series_keeps_its_ends_and_even_spacing():
    series = meter.Series()
    for step in range(10_002):
        series.add(step, step, step)
    *steps, last = (point.step for point in series.points)
    assert (steps, last) == (list(range(0, 10_001, 32)), 10_001)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda _: ringway.Tracker(3), "task cannot be 3"),
        (lambda _: ringway.Tracker("t", target="high"), "target cannot be 'high'"),
        (lambda _: ringway.Tracker("t", target=math.inf), "a finite number"),
        (lambda _: ringway.Tracker("t").log(loss=1), "within its block"),
        (lambda _: ringway.Tracker("t", results="/dev/null/x").__enter__(), "can be written"),
        (lambda tracker: tracker.log(loss=torch.ones(2)), "loss must be one number"),
        (lambda tracker: tracker.__enter__(), "records one run"),
    ],
)
def test_misuse_is_named(tmp_path, use, message):
    with (
        ringway.Tracker("t", results=tmp_path) as tracker,
        pytest.raises(UsageError, match=re.escape(message)),
    ):
        use(tracker)


def test_an_error_that_names_any_file_is_recorded(tmp_path):
    tracker = ringway.Tracker("t", results=tmp_path)
    with pytest.raises(ValueError, match="cannot read"), tracker:
        raise ValueError("cannot read " + os.fsdecode(b"caf\xe9"))
    assert records.load(tracker.path).error == "ValueError: cannot read caf\ufffd"


def test_runs_that_keep_in_step_differently_are_not_repeats(shared, tmp_path):
    def loop(_rank, options):
        with ringway.Tracker("pair", results=tmp_path):
            model = torch.nn.Linear(2, 2)
            kept = ringway.parallelize(model, torch.optim.SGD(model.parameters(), 0.1), **options)
        kept[0]._replica.retire()

    for options in ({}, {"compression": "int8"}, {}, {"sync": "local:4"}):
        shared(2).run(loop, options)
    (scores,) = scoring.scores(map(records.load, tmp_path.iterdir())).values()
    assert {(s.setting.compression, s.setting.sync): len(s.runs) for s in scores} == {
        ("none", "allreduce"): 2,
        ("int8", "allreduce"): 1,
        ("none", "local:4"): 1,
    }


def test_a_failure_on_several_hosts_counts_against_their_score(shared, tmp_path):
    def loop(rank):
        with mock.patch.object(platform, "node", lambda: f"host-{rank}"):
            for divisor in (1, 0):
                with contextlib.suppress(ZeroDivisionError), ringway.Tracker("t", results=tmp_path):
                    _ = 1 / divisor

    shared(2).run(loop)
    ((score,),) = scoring.scores(map(records.load, tmp_path.iterdir())).values()
    assert (score.misses, score.setting.hosts) == (1, (("host-0", 1), ("host-1", 1)))


def test_the_block_may_destroy_the_group(tmp_path):
    def loop(_rank):
        with ringway.Tracker("t", results=tmp_path) as tracker:
            tracker.step()
            dist.destroy_process_group()
        return tracker.path

    with Ranks(2) as ranks:
        record = records.load(ranks.join().run(loop)[0])
    assert (record.status, record.workers) == ("reached", 2)
    assert record.bytes_sent is record.ranks[0].bytes_sent is None


def test_counting_gloos_bytes_leaves_the_scripts_sockets_as_they_were(shared, tmp_path):
    def loop(_rank):
        with socket.socket() as own:
            socket.setdefaulttimeout(5)
            with ringway.Tracker("t", results=tmp_path):
                socket.setdefaulttimeout(None)
            return os.get_blocking(own.fileno())

    assert shared(2, "gloo").run(loop) == [True, True]
