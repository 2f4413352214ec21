"""What balancing and the lookout for stragglers decide, from made-up times."""

import itertools
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ringway._train.balance import splits
from ringway._train.balance.governor import Governor
from ringway._train.balance.straggler import Lookout


@settings(max_examples=40)
@given(
    st.lists(st.tuples(st.floats(0.01, 100), st.integers(2, 9)), min_size=2, max_size=3), st.data()
)
def test_no_split_within_the_bounds_is_done_sooner(ranks, data):
    costs, most = zip(*ranks, strict=True)
    least = data.draw(st.integers(1, 2))
    total = data.draw(st.integers(least * len(most), sum(most)))
    ranges = [range(least, limit + 1) for limit in most]
    allowed = [each for each in itertools.product(*ranges) if sum(each) == total]

    def time(split):
        return max(size * cost for size, cost in zip(split, costs, strict=True))

    found = splits.apportion(total, costs, least, most)
    assert found in allowed
    assert time(found) == pytest.approx(min(map(time, allowed)))


@settings(max_examples=60)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=5), st.integers(1, 2), st.data())
def test_every_sample_of_a_batch_has_the_same_weight(split, least, data):
    count, ranks = data.draw(st.integers(1, sum(split))), len(split)
    weights = [0.0] * count
    for rank in range(ranks):
        offset, size, weight = splits.part(tuple(split), count, rank, least)
        assert 1 <= size <= split[rank]
        for place in range(offset, offset + size):
            weights[place] += weight / size / ranks
    assert weights == pytest.approx([1 / count] * count)


def steer(costs, rounds=600, *, fixed=0.0, noise=0.0, most=64, extra=lambda number, rank: 0):
    """Each change, with its round. `costs` gives a round's milliseconds for a sample, by rank."""
    ranks, chance, changes = len(costs(0)), random.Random(0), []
    governor = Governor((32,) * ranks, 1, [most] * ranks)
    for number in range(rounds):
        times = [
            (fixed + size * cost) * chance.lognormvariate(0, noise) / 1e3 + extra(number, rank)
            for rank, (size, cost) in enumerate(zip(governor.split, costs(number), strict=True))
        ]
        if governor.observe(times):
            changes.append((number, governor.split))
    return changes


def test_the_split_follows_the_speeds_in_one_change():
    assert steer(lambda _: (1, 3)) == [(17, (48, 16))]
    (_, split), *later = steer(lambda _: (1, 3), 3000, noise=0.15)
    assert abs(split[0] - 48) <= 2 and len(later) <= 1


def test_a_fixed_cost_takes_more_changes_and_none_overshoots():
    sizes = [split[0] for _, split in steer(lambda _: (1, 3), fixed=60)]
    assert sizes == sorted(sizes) and len(sizes) <= 4
    assert 60 + 3 * (64 - sizes[-1]) <= 1.06 * (60 + 48)


def test_a_machine_whose_speed_changes_is_followed():
    changes = steer(lambda number: (1, 3) if number < 200 else (2, 1) if number < 400 else (1, 1))
    assert [split for _, split in changes] == [(48, 16), (21, 43), (32, 32)]
    assert changes[1][0] < 225 and changes[2][0] < 425


def test_a_machine_whose_speed_wavers_is_left_alone():
    changes = steer(lambda number: (1, 1.15 if number // 60 % 2 else 1 / 1.15), 6000)
    assert len(changes) <= 4


def test_a_batch_stays_within_its_bounds():
    assert steer(lambda _: (1, 1000))[-1][1] == (63, 1)
    assert steer(lambda _: (1, 1000), most=40)[-1][1] == (40, 24)


INNOCENT = {
    "noise": lambda number, rank: random.Random(number * 8 + rank).expovariate(1 / 0.01),
    "warm-up": lambda number, rank: 1.0 * (rank == 1 and number < 12),
    "evaluation": lambda number, rank: 5.0 * (rank == 0 and number % 3 == 0),
    "bursts": lambda number, rank: 0.2 * (rank == 1 and number % 100 > 90),
}


@pytest.mark.parametrize("cause", INNOCENT)
def test_equal_ranks_keep_their_split(cause):
    assert steer(lambda _: (2, 2, 2), 2000, noise=0.05, extra=INNOCENT[cause]) == []


def look(times, rounds=2000):
    lookout = Lookout(len(times(0)))
    for number in range(rounds):
        if found := lookout.observe(times(number)):
            return number, found
    return None


@pytest.mark.parametrize(
    ("times", "rank"),
    [((0.1, 0.3), 1), ((0.2, 0.1), 0), ((0.1, 0.3, 0.31), 2), ((0.002,) * 7 + (0.006,), 7)],
)
def test_a_straggler_is_found_through_noise(times, rank):
    chance = random.Random(0)
    _, found = look(lambda _: [each * chance.lognormvariate(0, 0.01) for each in times])
    assert found == pytest.approx((rank, times[rank], min(times)), rel=0.03)


def test_a_straggler_must_last_and_cost_time():
    assert look(lambda _: (1, 3))[0] == 29
    assert 1000 <= look(lambda _: (0.001, 0.003))[0] < 1100
    assert look(lambda _: (0.1, 0.14)) is None
    assert look(lambda number: (0.1, 0.3) if number // 20 % 2 else (0.3, 0.1)) is None
    assert look(lambda number: (0.1, 0.3 if number > 1000 else 0.1))[0] < 1035


@pytest.mark.parametrize("cause", INNOCENT)
def test_equal_ranks_have_no_straggler(cause):
    assert look(lambda number: [0.02 + INNOCENT[cause](number, rank) for rank in range(3)]) is None
