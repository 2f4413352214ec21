"""What is compared with what, and the figures that come of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.results import MACHINE, run

from ringway._bench.report import axes, flags, prices, words
from ringway._bench.report.standings import boards
from ringway._core.errors import UsageError

GIGABIT = 10**9


def gains(*runs):
    """The speed-up and efficiency of each setting that has them, by its seconds."""
    return {
        each.score.seconds: (gain.speedup, gain.efficiency)
        for board in boards(runs)
        for each in board.standings
        if (gain := each.by_workers)
    }


def test_speedup_is_between_scores_and_not_between_runs():
    repeats = [run(seconds, 2) for seconds in (1.0, 24.0, 26.0, 900.0)]
    assert gains(run(40.0, 1), *repeats, run(20.0, 4)) == {
        40.0: (1, 1),
        25.0: (1.6, 0.8),
        20.0: (2, 0.5),
    }


def test_without_one_worker_the_base_is_the_fewest():
    assert gains(run(30.0, 2), run(10.0, 8)) == {30.0: (1, 1), 10.0: (3, 0.75)}


@pytest.mark.parametrize("base", [1, 2])
@pytest.mark.parametrize(
    "unlike",
    [
        {"task": "mnist"},
        {"recipe": {"version": 2}},
        {"recipe": {"light": True}},
        {"recipe": {"changes": {"learning_rate": 0.5}}},
        {"data_checksum": "other"},
        {"backend": "gloo"},
        {"batch": 64},
        {"cores": 1},
        {"compression": "int8"},
        {"overlap": "full"},
        {"sync": "local:8"},
        {"device": "cuda:0"},
        {"hardware": ["Other CPU"]},
        {"machine": MACHINE | {"cores": 64}},
        {"machine": MACHINE | {"versions": {"torch": "3"}}},
        {"status": "missed"},
        {"interrupted": True},
    ],
    ids=str,
)
def test_unlike_runs_give_no_speedup(base, unlike):
    assert gains(run(40.0, base), run(10.0, 4, **unlike)) == {}


def test_links_and_transports_are_not_mixed_but_one_worker_needs_none():
    several = [run(20.0, 2), run(10.0, 4, bandwidth=GIGABIT), run(5.0, 8, transport="tcp")]
    assert gains(*several) == {}
    assert gains(run(40.0, 1), *several) == {40: (1, 1), 20: (2, 1), 10: (4, 1), 5: (8, 1)}
    assert gains(run(40.0, 1), run(50.0, 1, bandwidth=GIGABIT), several[1])[10.0] == (5, 1.25)


def test_hosts_and_cards_follow_from_the_workers():
    def on(seconds, hosts, device, transport):
        return run(seconds, sum(hosts.values()), hosts=hosts, device=device, transport=transport)

    assert gains(
        on(40.0, {"a": 1}, "cuda:0", "none"),
        on(16.0, {"a": 2, "b": 2}, "cuda:0+cuda:1", "shm+tcp"),
        on(10.0, {"a": 4, "b": 4}, "cuda:0+cuda:1+cuda:2+cuda:3", "shm+tcp"),
    ) == {40.0: (1, 1), 16.0: (2.5, 0.625), 10.0: (4, 0.5)}


def test_a_tracker_alone_has_no_backend_and_the_fastest_is_the_base():
    alone = [run(40.0, 1, backend="none"), run(80.0, 1, backend="none", threads=1)]
    assert gains(*alone, run(20.0, 4))[20.0] == (2, 0.5)


def test_bandwidths_are_set_against_the_slowest():
    runs = [run(80.0, bandwidth=GIGABIT // 10), run(20.0, bandwidth=GIGABIT), run(10.0)]
    (board,) = boards([*runs, run(5.0, 4, bandwidth=GIGABIT), run(7.0, compression="int8")])
    found = {e.score.seconds: e.by_bandwidth and e.by_bandwidth.speedup for e in board.standings}
    assert found == {80.0: 1, 20.0: 4, 10.0: 8, 5.0: None, 7.0: None}


def test_a_void_score_has_no_place_however_short_its_runs():
    (board,) = boards([run(1.0, status="missed"), run(9.0, 4), run(5.0, 8)])
    assert [(e.place, e.run.workers) for e in board.standings] == [(1, 8), (2, 4), (None, 2)]


@pytest.mark.parametrize(
    ("fields", "raised"),
    [
        ({}, []),
        ({"workers": 16}, ["oversubscribed"]),
        ({"workers": 16, "oversubscription": None}, ["oversubscribed"]),
        ({"recipe": {"changes": {"target": 0.5}}}, ["open division"]),
        ({"recipe": {"verified": False}}, ["unverified target"]),
        ({"compression": "bf16"}, ["lossy"]),
        ({"overlap": "stale"}, ["lossy"]),
        ({"sync": "neighbours"}, ["lossy"]),
        ({"bandwidth": 100, "measured_bandwidth": 95}, []),
        ({"bandwidth": 100, "measured_bandwidth": 60}, ["slow link"]),
    ],
)
def test_flags(fields, raised):
    assert flags.of([run(**fields)]) == raised


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2.5", "5.00"),
        (" $2.50/h", "$5.00"),
        ("2.50 eur/worker-hour", "5.00 EUR"),
        ("€10/host", "€10.00"),
        (".001/hr", "0.00200"),
    ],
)
def test_half_an_hour_of_four_workers_on_two_hosts_costs(text, shown):
    (board,), price = boards([run(1800.0, 4, hosts={"a": 2, "b": 2})]), prices.parse(text)
    assert price.money(board.standings[0].cost(price)) == shown


@pytest.mark.parametrize("text", ["", "0", "-1", "nan", "1,200", "2/day", "$2 EUR"])
def test_an_unclear_price_is_refused(text):
    with pytest.raises(UsageError, match="--price must be that of one worker for an hour"):
        prices.parse(text)


def test_labels_say_only_what_tells_settings_apart():
    assert words.labels([run(1.0, 1), run(1.0, 2), run(1.0, 2, backend="gloo")]) == [
        "ringway, 1 worker",
        "ringway, 2 workers",
        "gloo, 2 workers",
    ]
    assert words.labels([run(), run(transport="tcp")]) == ["ringway, over shm", "ringway, over tcp"]


@given(st.lists(st.floats()), st.booleans())
def test_an_axis_spans_whatever_can_be_drawn(values, zero):
    for axis in (axes.linear("", values, zero=zero), axes.logarithmic("", values)):
        assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 7
        drawn = [value for value in values if axis.takes(value)]
        assert all(0 <= axis.place(value) <= 100 for value in [*drawn, *axis.ticks])
