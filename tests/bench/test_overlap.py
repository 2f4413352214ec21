"""The overlap benchmark: its figures from known rounds, and the whole of it with real ranks."""

import time

import numpy as np
import pytest
import torch
from support.namespaces import require_namespaces

from ringway._bench import catalog, estimates, heap, records, tables
from ringway._bench.workloads import WORKLOADS

QUICK = "--model convnet --batch 2 --budget 0.01"
CONVNET_BYTES = 4 * 1_756_842


def test_pairing_sees_through_a_machine_whose_speed_drifts():
    mood = np.random.default_rng(0).uniform(0.1, 0.3, size=20)
    floor, flat, ours = mood, mood + 0.060, mood + 0.006
    ours[3] += 1  # A stall.
    assert estimates.overhead(ours, floor).value == pytest.approx(0.006)
    assert estimates.removed(ours, floor, flat).value == pytest.approx(0.9)
    assert estimates.overhead(flat, floor).margin < 1e-9
    assert estimates.ratio(0.8 * flat, flat).value == pytest.approx(0.8)


@pytest.mark.parametrize("rounds", [3, 12])
def test_the_interval_holds_the_truth_about_as_often_as_it_says(rounds):
    noise = np.random.default_rng(1).normal(0, 0.01, size=(200, 2, rounds))
    found = [estimates.overhead(0.25 + its, 0.2 + floor) for its, floor in noise]
    assert 0.9 <= np.mean([abs(each.value - 0.05) <= each.margin for each in found]) < 1


def test_no_share_is_given_of_an_overhead_that_is_lost_in_noise():
    assert estimates.removed([1.0] * 4, [1.0] * 4, [1.1, 0.9, 1.2, 0.9]) is None


def test_the_peak_counts_a_tensor_that_is_gone_by_the_end():
    def work():
        held = torch.empty(32 * 2**20, dtype=torch.uint8)
        time.sleep(0.2)
        del held

    before = heap.settled()
    assert heap.peak(work) - before == pytest.approx(32 * 2**20, abs=2**20)


def test_the_transformer_cannot_see_ahead():
    model, _ = WORKLOADS["transformer"].start()
    tokens = torch.arange(32)[None]
    logits, changed = model(tokens), model(tokens.where(tokens != 20, 99))
    assert torch.equal(logits[:20], changed[:20])
    assert not torch.allclose(logits[21], changed[21])


@pytest.mark.parametrize(
    "names",
    [("floor", "ddp", "full"), pytest.param(catalog.CONTENDERS, marks=pytest.mark.slow)],
    ids=["few", "all"],
)
def test_contenders_are_right_and_the_table_says_what_the_records_do(bench, tmp_path, names):
    done = bench(f"overlap {QUICK} --bandwidth none --overlap {','.join(names)} --results out")
    stored = {record.overlap: record for record in map(records.load, (tmp_path / "out").iterdir())}
    floor, *others = (stored[name] for name in names)
    assert done.stdout.splitlines()[2:] == list(tables.contest([floor, *others]))

    best = min((r for r in others if r.overlap.startswith("ddp")), key=lambda r: r.seconds)
    assert best.contest.of_best_ddp.value == 1
    assert floor.bytes_sent < 1000
    for record in others:
        assert (record.backend == "gloo") == (record.overlap in ("flat", "ddp", "ddp-tuned"))
        assert (record.status, record.timing.wrong) == ("reached", 0)
        assert record.contest.overhead == estimates.overhead(
            record.timing.rounds, floor.timing.rounds
        )
        assert record.contest.memory > 3 * CONVNET_BYTES  # Weights, momentum and gradients.
        if record.backend == "ringway":
            assert record.bytes_sent == pytest.approx(CONVNET_BYTES, rel=0.02)
            assert record.split.compute > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("contender", "fault"),
    [
        (
            "ddp",
            "import torch; torch.nn.parallel.DistributedDataParallel = lambda model, **_: model",
        ),
        *(
            (
                claimed,
                "import ringway._train.parallel.parallelize as home; real = home.parallelize\n"
                f"home.parallelize = lambda *a, **k: real(*a, **k | {{'overlap': '{actual}'}})",
            )
            for claimed, actual in [("full", "stale"), ("stale", "backward")]
        ),
    ],
    ids=["no exchange", "stale for exact", "exact for stale"],
)
def test_a_contender_that_cheats_fails(bench, sabotage, contender, fault):
    sabotage(fault)
    done = bench(f"overlap {QUICK} --bandwidth none --overlap flat,{contender} --json", status=1)
    assert [record["status"] for record in done.records] == ["reached", "reached", "failed"]
    assert done.records[-1]["timing"]["wrong"] > 1000


@pytest.mark.slow
def test_no_mode_gets_its_communication_for_free(bench):
    """With next to no compute, a step cannot be shorter than the link allows."""
    require_namespaces()
    done = bench(f"overlap {QUICK} --bandwidth 200mbit --overlap full,stale --json")
    for record in done.records[1:]:
        assert record["seconds"] > 0.97 * CONVNET_BYTES * 8 / 200e6


@pytest.mark.slow
def test_the_transformer_on_three_ranks_with_tuning(bench):
    flags = "--model transformer --batch 2 --budget 0.01 --bandwidth none --buckets 1M,4M"
    done = bench(f"overlap -n 3 {flags} --overlap ddp-tuned,full,stale --json")
    assert [record["timing"]["wrong"] for record in done.records] == [0] * 4
    assert done.records[1]["contest"]["bucket"] in (2**20, 2**22)
