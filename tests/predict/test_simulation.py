"""The model, against times that can be worked out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from ringway._bench.plan import Way
from ringway._bench.predict import answers, report
from ringway._bench.predict.figures import Costs, Gradient, Link, Model, Price, Profile
from ringway._bench.predict.projection import (
    BANDWIDTHS,
    COUNTS,
    PAYLOAD,
    Projection,
    Projector,
    Ways,
)
from ringway._bench.predict.simulation import Rank, Stage
from ringway._bench.predict.steps import Cluster, project

MB = 2**20
OVERLAPS = ("ddp", "flat", "none", "backward", "full", "stale")
FREE = Costs(
    copying=0,
    call=0,
    upkeep=dict.fromkeys(OVERLAPS, 0),
    codecs=dict.fromkeys(("bf16", "int8", "powersgd:4"), Price(fixed=0, each=0)),
)


def profile(seconds=3.0, **changes):
    """Eight layers of 1 MiB. A third of the step is forward, and two thirds are backward."""
    times = [{"needed": i / 24 * seconds, "ready": (1 - i / 12) * seconds} for i in range(8)]
    gradients = [Gradient(name=f"{i}.weight", shape=(512, 512), **times[i]) for i in range(8)]
    marks = dict.fromkeys(("backward", "last_backward"), seconds / 3)
    marks |= dict.fromkeys(("done", "update", "seconds"), seconds)
    return Profile(model=Model(gradients=gradients), **marks | changes)


def step(overlap, sending, workers=2, *, of=None, codec="none", costs=FREE, crowd=1, **link):
    """On a link that takes `sending` seconds for all the gradients."""
    line = Link(**{"rate": 8 * MB / sending, "latency": 0, "work": 0} | link)
    way = Way(overlap=overlap, compression=codec)
    return project(of or profile(), costs, Cluster(workers, workers, crowd, line), way)


def test_transfers_run_in_order_beside_the_work():
    rank = Rank(theft=1)
    first, second = rank.send([Stage(sending=2)]), rank.send([Stage(sending=1, delay=0.5)])
    rank.work(2.5)
    assert (rank.now, rank.has_arrived(first), rank.has_arrived(second)) == (2.5, True, False)
    rank.wait(second)
    assert rank.now == approx(3.5)


@pytest.mark.parametrize(("theft", "ends"), [(0, 10), (0.5, 10.5), (1, 11)])
@pytest.mark.parametrize("sending", [0, 4])
def test_a_transfers_work_comes_out_of_the_computation_unless_a_core_is_idle(theft, ends, sending):
    rank = Rank(theft)
    rank.send([Stage(sending, working=1)])
    rank.work(10)
    assert rank.now == approx(ends)


def test_a_shaper_lets_a_burst_through_only_after_a_pause():
    rank = Rank(theft=0, burst=1)
    rank.wait(rank.send([Stage(sending=0.75), Stage(sending=0.75), Stage(sending=2)]))
    assert rank.now == approx(2.5)
    rank.work(5)
    rank.wait(rank.send([Stage(sending=3)]))
    assert rank.now == approx(9.5)


@pytest.mark.parametrize(
    ("overlap", "sending", "seconds"),
    [
        ("none", 0.8, 3.8),
        ("flat", 0.8, 3.8),
        ("ddp", 0.8, 3.7),  # All but the last layer share DDP's second bucket.
        ("backward", 0.8, 3.1),  # Only the first layer is exposed.
        ("backward", 8, 9.25),  # The link is busy from the first gradient on.
        ("stale", 0.8, 3),
        ("stale", 8, 8),
    ],
)
def test_each_overlap(overlap, sending, seconds):
    assert step(overlap, sending).seconds == approx(seconds, rel=1e-4)


def test_full_hides_more_unless_the_loop_reads_its_gradients():
    assert 8 <= step("full", 8).seconds < step("backward", 8).seconds - 0.5
    assert step("full", 8, of=profile(defers=False)) == step("backward", 8)


def test_full_that_cannot_defer_needs_only_its_own_costs():
    costs = FREE.model_copy(update={"upkeep": {"full": 0.5}})
    assert step("full", 0.8, of=profile(defers=False), costs=costs).seconds == approx(3.6, rel=1e-4)


def test_a_sparse_gradient_is_gathered_from_every_other_rank():
    table = Gradient(name="weight", shape=(10**6, 8), needed=0, ready=3, sparse=4 * MB)
    sparse = profile().model_copy(update={"model": Model(gradients=[table])})
    for overlap in OVERLAPS:
        assert step(overlap, 1, workers=3, of=sparse).seconds == approx(4, rel=1e-4)


def test_a_ring_sends_nearly_twice_the_bytes_and_its_hops_add_up():
    assert step("flat", 1, workers=16).seconds == approx(3 + 2 * 15 / 16)
    slow = step("flat", 1, workers=1024, latency=0.01)
    assert (slow.latency, slow.bottleneck) == (approx(2046 * 0.01), "latency")


def test_ranks_behind_one_link_send_their_bytes_once():
    cluster = Cluster(workers=8, links=2, crowd=4, link=Link(rate=8 * MB, latency=0, work=0))
    assert project(profile(cores=4), FREE, cluster, Way(overlap="flat")).seconds == approx(4)


def test_ranks_that_outnumber_the_cores_slow_all_work_but_not_the_link():
    crowded = step("flat", 1, workers=4, crowd=4, of=profile(cores=2))
    assert (crowded.compute, crowded.seconds) == (approx(6), approx(7.5))
    measured_so = profile(6, cores=2, crowd=4)
    assert step("flat", 1, workers=4, crowd=4, of=measured_so) == crowded
    assert step("flat", 1, workers=4, of=measured_so).compute == approx(3)
    assert step("flat", 1, 4, crowd=4, of=profile(cores=2, device="cuda")).compute == approx(3)


def test_a_step_waits_for_the_slowest_rank():
    uneven = profile(spread=[0.5] * 10 + [1.5] * 10)
    computes = [step("none", 1, workers, of=uneven).compute for workers in (1, 2, 1024)]
    assert computes == approx([3, 3 * 1.25, 3 * 1.5])


def test_accumulating_outside_no_sync_pays_for_each_exchange():
    assert step("none", 1, of=profile(exchanges=4)).seconds == approx(7, rel=1e-4)


def test_a_codec_trades_bytes_for_work():
    costs = FREE.model_copy(update={"codecs": {"bf16": Price(fixed=0, each=1 / (2 * MB))}})
    assert step("none", 10, codec="bf16", costs=costs).seconds == approx(3 + 5 + 1, rel=1e-4)


@given(
    st.sampled_from(OVERLAPS),
    st.floats(1e-3, 100),
    st.integers(2, 1024),
    st.floats(0, 1e-7),
    st.floats(0, 1e-3),
)
def test_a_step_lies_between_perfect_overlap_and_none(overlap, sending, workers, work, latency):
    made = step(overlap, sending, workers, work=work, latency=latency)
    seconds, compute, *others = made
    assert max(compute, made.bandwidth + made.latency) <= seconds * (1 + 1e-6)
    assert seconds <= (compute + sum(others)) * (1 + 1e-6)
    assert (
        step(overlap, sending / 2, workers, work=work, latency=latency).seconds <= seconds * 1.001
    )


def projector(rate=1e9, **more):
    return Projector(Ways.around([Way()]), Link(rate=rate, latency=0, work=0), FREE, **more)


def answer(seconds):
    table = projector().separate(profile(seconds), 1, COUNTS, BANDWIDTHS)
    return answers.answer(Projection("it", profile(seconds), projector(), [table]))


def test_the_answer_for_a_model_that_mostly_communicates():
    machines, lossy, network = answer(0.01)
    assert machines.startswith("Will more machines pay off at 1 Gb/s? No, one machine is best: 2 ")
    assert 'compression "powersgd:4", which is lossy' in lossy
    assert network.startswith("Will a faster network pay off? Yes: at 10 Gb/s, 2 machines")


def test_the_answer_for_a_model_that_mostly_computes():
    machines, caution, network = answer(30)
    assert "a batch 1,024 times as large" in caution
    assert "Yes: 1,024 machines would train" in machines
    assert "? No: at 100 Gb/s" in network and network.endswith("the bottleneck is compute.")


def test_one_machine_is_not_advised_against_many_that_are_far_faster():
    table = projector().separate(profile(0.05), 1, [1024], BANDWIDTHS)
    machines, *_ = answers.answer(Projection("it", profile(0.05), projector(), [table]))
    assert "? Only in part: 1,024 machines would train 140x as fast as one, with each" in machines


def test_a_codec_is_never_passed_off_as_an_overlap():
    stale = Ways.around([Way(overlap="stale")], ["stale"])
    link = Link(rate=1e9, latency=0, work=0)
    (row,) = Projector(stale, link, FREE).separate(profile(), 1, [2], [10**7]).rows
    assert (row.exact, row.lossy.compression) == (Way(overlap="stale"), "int8")


def test_a_slow_host_makes_the_fast_one_alone_best():
    profiles = [profile(9, host=0, machine="a"), profile(3, host=1, machine="b")]
    real = projector(1e9 / 8 * PAYLOAD, real=True)
    hosts = real.growing(profiles, ["old", "new"])
    general = real.like_the_slowest(profiles, real.usual_bandwidths())
    machines, _ = answers.answer(Projection("it", profiles[0], real, [hosts, general]))
    assert machines == (
        "Will these hosts pay off at 1 Gb/s? No, one machine (new) is best: 2 machines would "
        "train 0.66x as fast as one."
    )


def test_a_codec_is_named_only_where_it_gains():
    slow, fast = projector().separate(profile(), 1, [2], [10**7, 10**10]).rows
    assert (slow.lossy.compression, fast.lossy) == ("powersgd:4", None)


def test_layers_add_up_to_the_passes():
    layers = report.layers(profile())
    assert [each.name for each in layers] == list("01234567")
    for each in layers:
        assert each[1:] == approx((1 / 8, 1 / 4, MB))
