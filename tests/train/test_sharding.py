"""The ranks' batches are one process's, in every epoch and after any interruption."""

import collections
import copy
import itertools
import multiprocessing
import random

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from support.values import same
from torch.utils.data import BatchSampler, DataLoader
from train.job import Samples, noise, seed

import ringway
from ringway._core.errors import UsageError
from ringway._train.sharding import Sharder

WORKERS = {"num_workers": 2, "multiprocessing_context": "fork"}
PERSISTENT = {**WORKERS, "persistent_workers": True}
LOADERS = pytest.mark.parametrize(
    "options", [{}, WORKERS, PERSISTENT], ids=["plain", "workers", "persistent"]
)


def flat(batches):
    return [int(index) for batch in batches for index in batch]


def order(length, epoch=0, **options):
    sharder = Sharder(length, length, **options)
    sharder.set_epoch(epoch)
    return flat(sharder)


def steps(ranks):
    """Each step's batches, joined in the order of the ranks."""
    return [flat(batches) for batches in zip(*ranks, strict=True)]


@settings(max_examples=30)
@given(st.integers(1, 10_000), st.integers(1, 5000), st.integers(0, 2**70), st.booleans())
def test_an_epoch_is_every_sample_once_in_pytorchs_batches(length, size, number, drop_last):
    drop_last &= length >= size
    expected = order(length, seed=number)
    assert sorted(expected) == list(range(length))
    sharder = Sharder(length, size, seed=number, drop_last=drop_last)
    assert list(sharder) == list(BatchSampler(expected, size, drop_last))
    assert len(sharder) == len(BatchSampler(expected, size, drop_last))


@settings(max_examples=30)
@given(st.integers(1, 60), st.integers(1, 5), st.booleans(), st.booleans())
def test_ranks_together_get_the_batches_of_one_process(shared, length, size, shuffle, drop_last):
    options = {"shuffle": shuffle, "drop_last": drop_last and length >= 3 * size}
    ranks = shared(3).run(lambda _: list(Sharder(length, size, **options)))
    samples = order(length) if shuffle else range(length)
    expected = list(BatchSampler(samples, 3 * size, options["drop_last"]))
    if len(expected[-1]) < 3:
        expected[-1] = (3 * expected[-1])[:3]
    assert steps(ranks) == expected
    for batches in zip(*ranks, strict=True):
        assert max(map(len, batches)) - min(map(len, batches)) <= 1


def test_the_order_is_the_one_that_checkpoints_rely_on():
    assert order(10, epoch=1, seed=2) == [9, 2, 7, 6, 3, 4, 1, 5, 8, 0]
    assert order(10, epoch=2, seed=1) != order(10, epoch=1, seed=2)


def test_every_order_is_as_likely():
    sharder = Sharder(4, 4)
    counts = collections.Counter(tuple(flat(sharder)) for _ in range(720))
    assert len(counts) == 24
    assert sum((count - 30) ** 2 / 30 for count in counts.values()) < 50  # χ² at 0.1%.
    large = np.array(order(10_000))
    for other in (np.arange(10_000), np.roll(large, 1), np.roll(large, 102), order(10_000, 1)):
        assert abs(np.corrcoef(large, other)[0, 1]) < 0.04


def test_a_huge_data_set_needs_no_table_and_no_global_generator():
    seed(0)
    expected = noise()
    seed(0)
    sharder = Sharder(10**15, 1000)
    sharder.load_state_dict({**sharder.state_dict(), "samples": 10**15 - 1500})
    rest = flat(sharder)
    assert len(set(rest)) == 1500
    assert min(rest) < 10**13 and 10**15 - 10**13 < max(rest) < 10**15
    assert noise() == expected


@LOADERS
@pytest.mark.parametrize("length", [6, pytest.param(30, marks=pytest.mark.slow)])
def test_each_pass_is_the_next_epoch(options, length):
    """Workers fetch all of the shorter epoch at once."""
    sharder = Sharder(length, 2)
    loader = DataLoader(range(length), batch_sampler=sharder, **options)
    iter(loader)
    assert [flat(loader), flat(loader)] == [order(length, 0), order(length, 1)]
    assert flat(itertools.islice(loader, 1)) == order(length, 2)[:2]
    assert flat(loader) == order(length, 3)
    for _ in range(2):
        sharder.set_epoch(7)
        assert flat(loader) == order(length, 7)
    assert sharder.epoch == 8


@LOADERS
def test_the_state_counts_what_the_loop_had_and_not_what_was_prefetched(options):
    sharder = Sharder(15, 2)
    loader = DataLoader(range(15), batch_sampler=sharder, **options)
    states = [sharder.state_dict() for _ in range(2) for _ in loader]
    everything = [batch for epoch in range(3) for batch in BatchSampler(order(15, epoch), 2, False)]
    for done, state in enumerate(states, 1):
        resumed = Sharder(15, 2)
        resumed.load_state_dict(state)
        assert [batch for _ in range(resumed.epoch, 3) for batch in resumed] == everything[done:]

    sharder.load_state_dict(states[2])
    sharder.set_epoch(0)
    assert flat(itertools.islice(loader, 2)) == order(15)[6:10]
    assert sharder.state_dict() == copy.deepcopy(sharder).state_dict() == states[4]


def test_workers_end_with_their_loop():
    before = set(multiprocessing.active_children())
    loader = DataLoader(range(40), batch_sampler=Sharder(40, 2), **WORKERS)
    for _ in loader:
        assert set(multiprocessing.active_children()) > before
        break
    assert set(multiprocessing.active_children()) == before


def test_a_state_resumes_on_another_number_of_ranks(shared):
    def begin(_):
        sharder = Sharder(41, 3)
        return list(itertools.islice(sharder, 2)), sharder.state_dict()

    def finish(_, state):
        sharder = Sharder(41, 2)
        sharder.load_state_dict(state)
        return [*sharder, *sharder]

    first, states = zip(*shared(3).run(begin), strict=True)
    assert states[0] == states[1] == states[2]
    rest = shared(2).run(finish, states[0])
    assert flat(steps(first) + steps(rest)) == order(41) + order(41, 1) + order(41, 1)[-1:]


def test_a_state_with_no_whole_batch_left_goes_on_to_the_next_epoch():
    sharder = Sharder(10, 4, drop_last=True)
    sharder.load_state_dict({**sharder.state_dict(), "samples": 7})
    assert [flat(sharder), flat(sharder)] == [[], order(10, 1)[:8]]


class Counted(Samples):
    loaded = 0

    def __getitem__(self, index):
        self.loaded += 1
        return super().__getitem__(index)


class Reseeded(Counted):
    def set_epoch(self, epoch):
        self.chance = random.Random(epoch)

    def __getitem__(self, index):
        return super().__getitem__(index)[0], self.chance.random()


def train(rank, directory, *, stop=None, size=2, kind=Counted, named=False, options=()):
    """The batches of two epochs, with what was drawn beside each, and how many were loaded."""
    seed(rank)
    data = kind(23, augment="persistent_workers" not in options)
    sharder = Sharder(data, size)
    loader = DataLoader(data, batch_sampler=sharder, **dict(options))
    checkpointer = ringway.Checkpointer(directory, **{"sharder": sharder} if named else {})
    step, seen = checkpointer.resume(), []
    for epoch in range(checkpointer.epoch, 2):
        for batch in checkpointer.batches(loader, epoch):
            seen.append((*batch, noise()))
            if (step := step + 1) == stop:
                checkpointer.save(step)
                return seen, data.loaded
    return seen, data.loaded


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"named": True},
        {"kind": Reseeded},
        {"options": WORKERS},
        pytest.param({"options": PERSISTENT}, marks=pytest.mark.slow),
    ],
    ids=["plain", "named too", "reseeded", "workers", "persistent"],
)
def test_a_checkpointer_resumes_to_the_same_bits(tmp_path, how):
    # Within an epoch, twice, on its last batch, and in the next.
    parts = [train(0, tmp_path, stop=stop, size=4, **how) for stop in (1, 3, 6, 8, None)]
    same([each for seen, _ in parts for each in seen], train(0, tmp_path / "new", size=4, **how)[0])
    if how.keys() <= {"named"}:
        assert sum(loaded for _, loaded in parts) == 2 * 23


def test_a_checkpointer_resumes_on_another_number_of_ranks_with_no_sample_twice(shared, tmp_path):
    def indices(rank, stop):
        return [each[0] for each in train(rank, tmp_path, stop=stop)[0]]

    taken = steps(shared(3).run(indices, 1)) + steps(shared(2).run(indices, 3))
    assert flat(taken + indices(0, None)) == order(23) + order(23, 1)


def test_a_group_shares_the_data_among_its_own_ranks(trio, tmp_path):
    def indices(rank):
        group = [dist.new_group([0]), dist.new_group([1, 2])][rank > 0]
        sharder = Sharder(12, 2, process_group=group)
        first = ringway.Checkpointer(tmp_path)
        taken = list(itertools.islice(first.batches(sharder, 0), 2))
        first.save(2)
        second = ringway.Checkpointer(tmp_path)
        second.resume()
        return taken + list(second.batches(sharder, 0))

    alone, *pair = trio.run(indices)
    assert flat(alone) == flat(steps(pair)) == order(12)


def test_ranks_that_disagree_are_all_told(trio):
    def check(rank):
        with pytest.raises(UsageError, match="rank 0 has seed 0 and rank 1 has 1"):
            Sharder(10, 2, seed=rank)
        with pytest.raises(UsageError, match="rank 0 has length 10 and rank 2 has 11"):
            Sharder(10 + rank // 2, 2)
        with pytest.raises(UsageError, match=r"rank 1 .*data has no samples"):
            Sharder([] if rank == 1 else [0], 2)

    trio.run(check)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: Sharder(10, 0), "batch_size must be a whole number of at least 1, not 0"),
        (lambda: Sharder(10, 2, seed=0.5), "seed must be a whole number"),
        (lambda: Sharder(iter([1]), 2), "must have a length and take an index"),
        (lambda: Sharder(DataLoader([1]), 2), "not a DataLoader"),
        (lambda: Sharder(3, 4, drop_last=True), "has 3 samples, and a step takes 4"),
        (lambda: Sharder(3, 1).set_epoch(-1), "epoch must be a whole number"),
        (lambda: list(DataLoader(torch.ones(4), sampler=Sharder(4, 2))), "batch_sampler=sharder"),
        (lambda: Sharder(3, 1).load_state_dict({"epoch": 1}), "it has no samples, length"),
        (
            lambda: Sharder(3, 1).load_state_dict({**Sharder(4, 1).state_dict(), "samples": 1}),
            "with length 4, but this Sharder has length 3",
        ),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(UsageError, match=message):
        misuse()
