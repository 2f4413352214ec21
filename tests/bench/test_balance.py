"""The balance benchmark: its brake on a made-up clock, and the whole of it with real ranks."""

import types

import pytest

from ringway._bench import balance, records, tables

QUICK = "balance --batch 4 --budget 0.01 --json"


@pytest.mark.parametrize("piece", [0.0001, 0.05])
def test_the_brake_triples_work_of_any_length_though_sleep_overshoots(monkeypatch, piece):
    clock = types.SimpleNamespace(now=0.0, perf_counter=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds + 0.001)
    monkeypatch.setattr(balance, "time", clock)
    brake = balance.Brake(3)
    for _ in range(5000):
        clock.now += 1  # A wait.
        brake.start()
        clock.now += piece
        brake.apply()
    assert clock.now - 5000 == pytest.approx(3 * 5000 * piece, abs=0.006)


@pytest.mark.slow
def test_both_splits_are_timed_and_checked(bench):
    found = [records.Record(**each) for each in bench(QUICK).records]
    even, balanced = (each.balance for each in found)
    assert [(each.status, each.timing.wrong) for each in found] == [("reached", 0)] * 2
    assert (even.batch_sizes, even.changes, even.speedup) == ([4, 4], 0, None)
    assert sum(balanced.batch_sizes) == 8 and balanced.speedup.value > 0
    assert "Simulated" in list(tables.balance(found))[-1]


@pytest.mark.slow
def test_gradients_that_are_not_weighted_fail_the_run(bench, sabotage):
    sabotage(
        """
        from ringway._train.parallel import balancing
        balancing._weigh = lambda *_: None
        start = balancing.Balanced.__init__
        balancing.Balanced.__init__ = lambda *args: start(*args[:-1], (5, 3))
        """
    )
    even, balanced = bench(QUICK, status=1).records
    assert even["status"] == "reached" and balanced["error"].startswith("wrong weights")
