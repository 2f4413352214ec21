"""A job that stops and resumes ends with the bits of a stock loop that never stopped."""

import random
import warnings

import numpy as np
import pytest
import torch
from support.tools import slow
from support.values import same
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset
from train.job import BATCHES, EPOCHS, noise, seed, train

import ringway

# PyTorch says this when a job resumes on an epoch's last batch, but the schedule is right.
pytestmark = pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")

# After DDP's first step, within an epoch, on an epoch's last batch, and just after that.
STOPS = [1, 2, BATCHES, BATCHES + 1, 2 * BATCHES + 3]


def check_interrupted(rank, directory, **options):
    began = [train(rank, directory, stop=stop, **options)[0] for stop in STOPS]
    last, ended = train(rank, directory, **options)
    assert [*began, last] == [0, *STOPS]
    same(ended, train(rank, **options)[1])


@pytest.mark.parametrize(
    "loader",
    [
        {},
        {"shuffle": True},
        {"shuffle": True, "generator": True},
        {"shuffle": True, "num_workers": 2},
        {"shuffle": True, "num_workers": 1, "persistent_workers": True},
        slow({"generator": True, "num_workers": 2}),
    ],
    ids=str,
)
def test_a_process_with_no_group(tmp_path, loader):
    check_interrupted(0, tmp_path, loader=loader)


@pytest.mark.parametrize(
    "loader",
    [
        {},
        {"shuffle": True, "generator": True},
        {"shuffle": True, "num_workers": 1, "persistent_workers": True},
    ],
    ids=str,
)
def test_saving_between_epochs(tmp_path, loader):
    train(0, tmp_path, stop=BATCHES + 2, every="epoch", loader=loader)
    began, ended = train(0, tmp_path, every="epoch", loader=loader)
    assert began == BATCHES
    same(ended, train(0, loader=loader)[1])


@pytest.mark.parametrize(
    ("backend", "options"),
    [
        ("ringway", {}),
        ("ringway", {"ddp": {"bucket_cap_mb": 0.02, "gradient_as_bucket_view": True}}),
        ("ringway", {"ddp": {"find_unused_parameters": True}}),
        slow("ringway", {"ddp": {"broadcast_buffers": False}}),
        ("ringway", {"sparse": True}),
        ("gloo", {"ddp": {"bucket_cap_mb": 0.02}}),
    ],
    ids=str,
)
def test_ddp_on_three_ranks(shared, tmp_path, backend, options):
    shared(3, backend).run(lambda rank: check_interrupted(rank, tmp_path, **options))


def test_a_static_graph_is_exact_on_two_ranks_and_warns_on_three(shared, tmp_path):
    ddp = {"static_graph": True}
    shared(2).run(lambda rank: check_interrupted(rank, tmp_path / "two", ddp=ddp))

    def check(rank):
        train(rank, tmp_path / "three", stop=5, ddp=ddp)
        with pytest.warns(RuntimeWarning, match="static_graph=True on more than two ranks"):
            _, ended = train(rank, tmp_path / "three", ddp=ddp)
        torch.testing.assert_close(ended[2], train(rank, ddp=ddp)[1][2], rtol=1e-3, atol=1e-3)

    shared(3).run(check)


def test_buckets_are_laid_out_as_they_were_after_accumulated_steps(shared, tmp_path):
    def layout(rank, steps):
        """Of the last step's buckets. The layers run in no order, and have two dtypes."""
        chance = random.Random(0)
        net = torch.nn.Module()
        net.layers = torch.nn.ParameterList(
            torch.ones(chance.randrange(200_000), dtype=chance.choice([torch.float, torch.double]))
            for _ in range(30)
        )
        order = chance.sample(list(net.layers), 30)
        net.forward = lambda: sum(layer.sum() for layer in order)
        model = torch.nn.parallel.DistributedDataParallel(net)
        buckets = set()

        def note(_, bucket):
            buckets.add(tuple(each.numel() for each in bucket.parameters()))
            return default_hooks.allreduce_hook(None, bucket)

        model.register_comm_hook(None, note)
        checkpointer = ringway.Checkpointer(tmp_path, model=model)
        step = checkpointer.resume()
        for _ in range(steps):
            buckets.clear()
            with model.no_sync():
                model().backward()
            model().backward()
        checkpointer.save(step + steps)
        return buckets

    before = shared(2).run(layout, 12)
    shared(2).run(layout, 0)
    assert shared(2).run(layout, 1) == before
    assert len(before[0]) > 2


def test_a_finished_job_stays_finished(tmp_path):
    _, ended = train(0, tmp_path)
    began, again = train(0, tmp_path)
    assert began == EPOCHS * BATCHES
    same(again, ended)


class Stream(IterableDataset):
    def __iter__(self):
        return (noise() for _ in range(6))


def test_a_stream_and_a_second_save_before_the_loop(tmp_path):
    seed(0)
    expected = list(DataLoader(Stream(), 2))
    seed(0)
    first = ringway.Checkpointer(tmp_path)
    next(first.batches(DataLoader(Stream(), 2), 0))
    first.save(1)
    second = ringway.Checkpointer(tmp_path)
    second.save(second.resume())
    seed(1)
    third = ringway.Checkpointer(tmp_path)
    third.resume()
    same(list(third.batches(DataLoader(Stream(), 2), 0)), expected[1:])
    assert third.epoch == 1


@pytest.mark.parametrize("stop", [3, 8, 11])
def test_data_shuffled_by_a_named_generator(tmp_path, stop):
    def shuffled(generator):
        for index in generator.permutation(8):
            yield int(index), generator.random()

    def visit(directory, stop=None):
        generator, log = np.random.default_rng(0), {"seen": []}
        checkpointer = ringway.Checkpointer(directory, loader=generator, log=log)
        checkpointer.resume()
        for epoch in range(checkpointer.epoch, 3):
            for batch in checkpointer.batches(shuffled(generator), epoch):
                log["seen"].append((batch, generator.random()))
                if len(log["seen"]) == stop:
                    return checkpointer.save(stop)
        return log["seen"]

    visit(tmp_path / "stopped", stop)
    assert visit(tmp_path / "stopped") == visit(tmp_path / "never")


class tqdm:
    """As much of the progress bar as `batches` looks at."""

    def __init__(self, iterable):
        self.iterable = iterable

    def __iter__(self):
        yield from self.iterable


def test_a_progress_bar_does_not_hide_the_sampler(tmp_path):
    sampler = DistributedSampler(range(20), 1, 0)
    loader = DataLoader(range(20), 20, sampler=sampler)
    [batch] = ringway.Checkpointer(tmp_path).batches(tqdm(loader), 3)
    sampler.set_epoch(3)
    assert batch.tolist() == list(sampler)


def test_another_number_of_ranks_warns_of_the_parameters_that_it_drops(shared, tmp_path):
    def models(rank):
        common, shard = torch.nn.BatchNorm1d(2), torch.nn.Linear(1, 1)
        common.running_mean.fill_(rank)
        torch.nn.init.constant_(shard.weight, rank)
        return {"common": common, "shard": shard}

    shared(2).run(lambda rank: ringway.Checkpointer(tmp_path, **models(rank)).save(1))
    with pytest.warns(RuntimeWarning, match="parameters of shard, and .* on 2 ranks, not 1"):
        ringway.Checkpointer(tmp_path, **models(5)).resume()
    with warnings.catch_warnings(action="error"):
        ringway.Checkpointer(tmp_path, common=models(5)["common"]).resume()


@pytest.mark.parametrize(("before", "after", "repeated"), [(3, 2, 4), (2, 3, 0), (3, 1, 0)])
def test_another_number_of_ranks_misses_no_sample(shared, tmp_path, before, after, repeated):
    def visit(rank, stop):
        seed(rank)
        values = {"rank": rank, "weights": torch.full((3,), float(rank))}
        checkpointer = ringway.Checkpointer(tmp_path, values=values)
        unseeded = torch.get_rng_state()
        if checkpointer.resume():
            same(values, {"rank": 0, "weights": torch.zeros(3)})
            same(torch.get_rng_state(), unseeded)
        seen = []
        loader = DataLoader(range(60), 4, sampler=DistributedSampler(range(60)))
        for step, batch in enumerate(checkpointer.batches(loader, 5), 1):
            seen += batch.tolist()
            if step == stop:
                checkpointer.save(step)
                break
        return seen

    parts = shared(before).run(visit, 3) + shared(after).run(visit, None)
    seen = [sample for part in parts for sample in part]
    assert set(seen) == set(range(60))
    assert len(seen) == 60 + repeated


def test_training_goes_on_with_more_ranks_and_then_with_no_ddp(shared, tmp_path):
    shared(2).run(lambda rank: train(rank, tmp_path, stop=2))
    assert shared(3).run(lambda rank: train(rank, tmp_path, stop=6)[0]) == [2, 2, 2]
    began, (_, _, history, _) = train(0, tmp_path)
    assert began == 6
    assert len(history["losses"]) > 6
