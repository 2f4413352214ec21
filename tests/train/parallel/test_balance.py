"""However the batches are split, training is that of one process."""

import copy
import itertools
import warnings

import pytest
import torch
import torch.distributed as dist
from support import training
from support.balancing import (
    WIDTH,
    alone,
    assert_alike,
    balanced,
    check,
    epochs,
    loss,
    samples,
    small,
    step,
)
from torch import nn
from torch.utils.data import DataLoader

import ringway
from ringway._core.errors import UsageError

SHARES = {"shares": [1, 4, 7]}
OVERLAPPED = ("backward", "full")
WORKERS = {"num_workers": 1, "multiprocessing_context": "fork"}


def rising(rank, _):
    return 0.1 + rank / 10


def changes(splits):
    return [split for split, _ in itertools.groupby(splits)]


def test_the_split_follows_the_slow_rank_and_training_does_not_notice(trio):
    first, *others = trio.run(lambda _: check(epochs(3), 12 * 15 + 7))
    assert changes(first)[:2] == [(4, 4, 4), (1, 6, 5)] and first[-1] in [(6, 1, 5), (5, 1, 6)]
    assert others == [first, first]


@pytest.mark.parametrize("left", [1, 2, 3, 5, 11])
def test_a_short_last_batch_counts_each_sample_once(trio, left):
    trio.run(lambda _: check(epochs(2), 12 + left, **SHARES))


def test_the_even_split_is_weighted_too(trio):
    def compare(_):
        epochs(2)(oracle := alone(17))
        with balanced(17) as run:
            epochs(2)(run)
            assert_alike(run, oracle)

    trio.run(compare)


@pytest.mark.parametrize("length", [12 * 30 + 2, 12 * 5 + 7], ids=["long", "short epochs"])
def test_ranks_that_prefetch_differently_change_at_the_same_step(trio, length):
    def compare(rank):
        deep = {**WORKERS, "prefetch_factor": 7, "persistent_workers": True}
        loader = [{}, deep, {**WORKERS, "prefetch_factor": 1} if length > 100 else {}][rank]
        return check(epochs(370 // length), length, loader=loader, modes=OVERLAPPED)

    first, *others = trio.run(compare)
    assert len(changes(first)) == 2 and others == [first, first]


def test_a_rank_waits_for_the_decision_before_it_deals_past_its_promise(trio):
    """With "full" only rank 0 has heard each round when the loop skips batches."""

    def loop(run):
        for batch in itertools.islice(run.loader, 0, None, 5):
            step(run, batch)
            if dist.get_rank() == 0:
                run.model.state_dict()

    trio.run(lambda _: check(loop, 12 * 110, cost=rising, modes=["full"]))


@pytest.mark.parametrize("quiet", [True, False], ids=["no_sync", "synced"])
def test_each_batch_of_an_accumulation_has_its_own_weight(trio, quiet):
    def loop(run):
        for number, batch in enumerate(each for _ in range(9) for each in run.loader):
            if quiet and number % 3 < 2:
                with run.no_sync():
                    loss(run.model, batch).backward()
            else:
                loss(run.model, batch).backward()
            if number % 3 == 2:
                run.optimizer.step()
                run.optimizer.zero_grad()

    trio.run(lambda _: check(loop, 12 * 7 + 2, cost=rising, modes=OVERLAPPED))


def test_scaling_clipping_and_terms_that_bypass_the_output(trio):
    def loop(run):
        scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
        for number, batch in enumerate(run.loader):
            run.optimizer.zero_grad()
            penalty = sum(each.square().sum() for each in run.model.parameters())
            inner = run.model[0](batch).abs().mean()
            overflow = torch.inf if number == 1 else 1
            scaler.scale((loss(run.model, batch) + 0.1 * penalty + inner) * overflow).backward()
            scaler.unscale_(run.optimizer)
            nn.utils.clip_grad_norm_(run.model.parameters(), 0.5)
            scaler.step(run.optimizer)
            scaler.update()
        assert scaler.get_scale() == 2

    trio.run(lambda _: check(loop, 12 * 4 + 2, **SHARES))


class Sparse(nn.Module):
    """With a layer that two reentrant checkpoints share, whose second gradient is a stray."""

    def __init__(self):
        super().__init__()
        self.table, self.layer = nn.Embedding(WIDTH, WIDTH, sparse=True), nn.Linear(WIDTH, WIDTH)

    def forward(self, batch):
        states = self.table(batch.argmax(1))
        for _ in range(2):
            states = torch.utils.checkpoint.checkpoint(self.layer, states, use_reentrant=True)
        return states


def test_sparse_and_stray_gradients(trio):
    def loop(run):
        run.optimizer.param_groups[0]["weight_decay"] = 0
        epochs(1)(run)

    trio.run(lambda _: check(loop, 12 * 3 + 2, Sparse, **SHARES))


def normalised():
    return nn.Sequential(small(), nn.BatchNorm1d(WIDTH), small(), nn.BatchNorm1d(WIDTH))


@pytest.mark.parametrize("left", [2, 7])
def test_batch_norm_over_all_ranks(backends, left):
    options = {"shares": (1, 4, 8)}

    def make():
        return ringway.sync_batch_norm(normalised())

    splits = backends.run(lambda _: check(epochs(1), 24 + left, make, plain=normalised, **options))
    assert splits[0][0] == (2, 3, 7)  # Never one sample, which a plain batch norm would refuse.


def test_stale_gradients_keep_the_weight_of_their_own_batch(trio):
    def compare(_):
        oracle, last = alone(12 * 30 + 5), None
        parameters = list(oracle.model.parameters())
        for batch in oracle.loader:
            fresh = torch.autograd.grad(loss(oracle.model, batch), parameters)
            for number, parameter in enumerate(parameters):
                parameter.grad = last[number] if last else torch.zeros_like(parameter)
            oracle.optimizer.step()
            last = fresh
        with balanced(12 * 30 + 5, overlap="stale") as run:
            epochs(1)(run)
            assert_alike(run, oracle)
            assert run.sharder.batch_sizes == (1, 6, 5)

    trio.run(compare)


@pytest.mark.parametrize(
    ("codec", "tolerance"), [("fp16", 1e-4), ("int8", 1e-3), ("topk:0.4", 0.02)]
)
def test_codecs_carry_weighted_gradients(trio, codec, tolerance):
    def make():
        return nn.Sequential(nn.Linear(WIDTH, 512), nn.Tanh(), nn.Linear(512, WIDTH))

    def compare(_):
        epochs(1)(oracle := alone(12, make))
        with balanced(12, make, compression=codec, **SHARES) as run:
            epochs(1)(run)
            assert_alike(run, oracle, tolerance)

    trio.run(compare)


def test_evaluations_and_a_look_by_one_rank_disturb_nothing(trio):
    def loop(run):
        sharder = getattr(run, "sharder", None)
        for epoch in range(0, 8, 2):
            if sharder:
                if dist.get_rank() == 0:
                    next(iter(sharder))
                sharder.set_epoch(epoch)
                ringway.evaluate(run.model, samples(7), lambda batch: run.model(batch).sum(1))
            epochs(1)(run)
            with torch.no_grad():
                for batch in run.loader:
                    run.model(batch)

    trio.run(lambda _: check(loop, 12 * 6 + 1, cost=rising, modes=["full"]))


def test_two_models_share_a_sharder(trio):
    def compare(_):
        oracle = alone(12 * 25)
        epochs(1)(oracle)
        with balanced(12 * 25, overlap="full") as run:
            other = copy.copy(run)
            other.model, other.optimizer = ringway.parallelize(
                *training.built(small), balance=run.sharder
            )
            for batch in run.loader:
                step(run, batch)
                step(other, batch)
            assert run.sharder.batch_sizes == (1, 6, 5)
            assert_alike(run, oracle)
            assert_alike(other, oracle)

    trio.run(compare)


def test_each_rank_has_its_own_limit(trio):
    def last(rank):
        options = {"cost": lambda rank, _: (0.01, 0.1, 1)[rank], "modes": ["backward"]}
        limits = [None, [5, 9, 4][rank]]
        return [check(epochs(1), 12 * 22, limit=limit, **options)[-1] for limit in limits]

    assert trio.run(last)[0] == [(8, 3, 1), (5, 6, 1)]


def resumable(folder, stop, **options):
    with balanced(12 * 4 + 5, **options) as run:
        saver = ringway.Checkpointer(folder, model=run.model, optimizer=run.optimizer)
        done = saver.resume()
        for epoch in range(saver.epoch, 2):
            for batch in saver.batches(run.loader, epoch):
                step(run, batch)
                if (done := done + 1) == stop:
                    return saver.save(done)
        return run.model.state_dict()


def test_fixed_shares_resume_to_the_same_bits(trio, tmp_path):
    def compare(_):
        whole = resumable(tmp_path / "whole", None, **SHARES)
        for stop in (2, 5, None):
            found = resumable(tmp_path / "parts", stop, overlap="full", **SHARES)
        torch.testing.assert_close(found, whole, rtol=0, atol=0)

    trio.run(compare)


def test_the_state_is_that_of_the_even_split(shared):
    def begin(_):
        with balanced(41, **SHARES) as run:
            return list(itertools.islice(run.sharder, 2)), run.sharder.state_dict()

    def finish(_, state):
        with balanced(41, shares=(3, 1)) as run:
            run.sharder.load_state_dict(state)
            return list(run.sharder)

    first, states = zip(*shared(3).run(begin), strict=True)
    rest = shared(2).run(finish, states[0])
    steps = [*zip(*first, strict=True), *zip(*rest, strict=True)]
    assert [list(map(len, each)) for each in steps] == [[1, 4, 7]] * 2 + [[6, 2]] * 2 + [[1, 1]]
    taken = [index for each in steps for part in each for index in part]
    assert taken[:-1] == next(iter(ringway.Sharder(41, 41)))


def test_without_its_model_a_sharder_splits_evenly_again(trio):
    def sizes(_):
        with balanced(24, **SHARES) as run:
            assert len(next(iter(copy.deepcopy(run.sharder)))) == 4
            ringway.parallelize(run.model, run.optimizer)
            assert [len(batch) for batch in run.sharder] == [4, 4]

    trio.run(sizes)


def test_a_plain_process_trains_as_it_would_have():
    data, results = samples(10), []
    for options in ({}, {"shares": [3, 1]}, None):
        sharder = ringway.Sharder(data, 4)
        model, optimizer = training.built(small)
        if options is not None:
            model, optimizer = ringway.parallelize(model, optimizer, balance=sharder, **options)
        for batch in list(DataLoader(data, batch_sampler=sharder)):
            loss(model, batch).backward()
            optimizer.step()
        results.append(model.state_dict())
        assert sharder.batch_sizes == (4,)
    torch.testing.assert_close(results[:2], results[1:], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"balance": True}, "balance must be the ringway.Sharder that .* not bool"),
        ({"sync": "local"}, "sync local averages none"),
        ({"sync": "neighbours"}, "sync neighbours averages none"),
        ({"balance": None, "shares": [1]}, "needs balance=sharder"),
        *(({"shares": each}, "a number above 0") for each in ([1, 0], [], 3, "12", [torch.nan])),
    ],
)
def test_options_that_cannot_be_right(options, message):
    with pytest.raises(UsageError, match=message):
        ringway.parallelize(*training.built(small), **{"balance": ringway.Sharder(8, 2), **options})


def test_a_limit_cannot_be_below_the_batch_size():
    with pytest.raises(UsageError, match="max_batch_size must be a whole number of at least 4"):
        ringway.Sharder(8, 4, max_batch_size=3)


def test_ranks_that_disagree_are_all_told(trio):
    def refused(rank):
        sharder = ringway.Sharder(24, 2)
        own = ringway.Sharder(24, 2, process_group=[dist.new_group([i]) for i in range(3)][rank])
        for options, message in [
            ({"balance": None if rank else sharder}, r"Sharder\(.* where rank 1 has balance=None"),
            ({"balance": sharder, "shares": [1, 1, 1 + rank]}, "where rank 1 has shares"),
            ({"balance": sharder, "shares": [1, 2]}, "one number for each of 3 ranks"),
            ({"balance": own}, "give both the same process_group"),
        ]:
            with pytest.raises(UsageError, match=message):
                ringway.parallelize(*training.built(small), **options)
        with balanced(24) as run, pytest.raises(UsageError, match="parts of the same batch"):
            run.sharder.set_epoch(int(rank == 2))
            epochs(1)(run)

    trio.run(refused)


def test_a_loop_that_is_ahead_of_its_batch_is_refused(shared):
    def refused(_):
        with balanced(21, shares=(3, 1)) as run, pytest.raises(UsageError, match="Leave prefetch"):
            for batch, _ in itertools.pairwise(run.loader):
                step(run, batch)
        with balanced(16) as run, pytest.raises(UsageError, match="is for an earlier batch"):
            sum(loss(run.model, batch) for batch in run.loader).backward()
        unordered = balanced(16, loader={**WORKERS, "in_order": False})
        with unordered as run, pytest.raises(UsageError, match="needs in_order=True"):
            epochs(1)(run)

    shared(2).run(refused)


def test_a_model_and_a_sharder_that_miss_each_other_warn_once(trio):
    def warned(_):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            with balanced(12 * 12, **SHARES) as run:
                for _ in range(22):
                    step(run, samples(4))
                run.model, run.optimizer = ringway.parallelize(*training.built(small))
                epochs(1)(run)
        unused, unweighted = (str(each.message) for each in caught)
        assert "has taken no batch" in unused and "not weighted to match" in unweighted

    trio.run(warned)
