"""Stale gradients and averaged weights against their definitions, worked out in one process."""

import copy

import pytest
import torch
import torch.distributed as dist
from support.tools import slow
from support.training import (
    WIDTH,
    Run,
    alone,
    assert_same_on_all_ranks,
    batch,
    built,
    mlp,
    squared,
    together,
)
from torch import nn

import ringway
from ringway._core import methods


def with_batch_norm():
    return nn.Sequential(mlp(2), nn.BatchNorm1d(WIDTH), mlp(1))


@pytest.mark.parametrize("passes", [1, 2])
def test_stale_gradients_are_one_step_old(backends, passes):
    def backward(run, step):
        with run.no_sync():  # As a generator's pass through a discriminator.
            run.loss(step + 50).backward()
        run.optimizer.zero_grad(set_to_none=step % 2 == 0)
        with run.no_sync():
            for extra in range(1, passes):
                run.loss(step + 100 * extra).backward()
        run.loss(step).backward()

    def train(rank):
        oracle, run = alone(), together(overlap="stale")
        parameters = list(oracle.model.parameters())
        previous = [torch.zeros_like(each) for each in parameters]
        for step in range(6):
            backward(oracle, step)
            for i, parameter in enumerate(parameters):
                parameter.grad, previous[i] = previous[i], parameter.grad
            oracle.optimizer.step()
            backward(run, step)
            run.optimizer.step()
        torch.testing.assert_close(run.model.state_dict(), oracle.model.state_dict())
        assert_same_on_all_ranks(run.model.state_dict())

    backends.run(train)


def test_stale_gradients_allow_no_pass_without_a_step_but_for_an_overflow(trio):
    def loss(model, step, rank):
        blown = torch.inf if (step, rank) == (1, 1) else 1
        return model(batch(step, rank, torch.float32)).square().mean() * blown

    def train(rank):
        run = together(loss=loss, dtype=torch.float32, overlap="stale")
        scaler = torch.amp.GradScaler("cpu", init_scale=8)
        for step in range(5):
            run.optimizer.zero_grad(set_to_none=False)
            scaler.scale(run.loss(step)).backward()
            scaler.step(run.optimizer)
            scaler.update()
        assert scaler.get_scale() == 4
        run.loss(5).backward()
        with pytest.raises(ValueError, match="a step must follow each backward pass"):
            run.loss(6).backward()

    trio.run(train)


@pytest.mark.parametrize(
    ("size", "backend", "sync"),
    [
        (3, "ringway", "local:3"),
        (3, "gloo", "local:1"),
        (2, "ringway", "neighbours"),
        (4, "ringway", "neighbours"),
        (3, "gloo", "neighbours"),
    ],
)
def test_weights_are_averaged(shared, size, backend, sync):
    def mix(runs, among):
        old = [copy.deepcopy(list(run.model.parameters())) for run in runs]
        for rank, run in enumerate(runs):
            for i, parameter in enumerate(run.model.parameters()):
                parameter.data = torch.stack([old[r][i] for r in among(rank)]).mean(0)

    def train(rank):
        runs = [Run(*built(with_batch_norm), [each], squared) for each in range(size)]
        run = together(with_batch_norm, sync=sync)
        for step in range(7):
            for each in (*runs, run):
                each.step(step)
            if sync == "neighbours":
                mix(runs, lambda r: {(r - 1) % size, r, (r + 1) % size})
            elif (step + 1) % methods.sync(sync).number == 0:
                mix(runs, lambda _: range(size))
            torch.testing.assert_close(*(list(r.model.parameters()) for r in (run, runs[rank])))
        run.model.synchronize()
        mix(runs, lambda _: range(size))
        torch.testing.assert_close(run.model.state_dict(), runs[0].model.state_dict())
        assert_same_on_all_ranks(run.model.state_dict())

    shared(size, backend).run(train)


@pytest.mark.parametrize("overlap", ["full", *map(slow, ["backward", "none", "stale"])])
def test_every_codec_learns_in_fewer_bytes_and_keeps_the_ranks_alike(trio, overlap):
    def train(rank):
        def loss(model, _, rank):
            return squared(model, 0, rank)

        sent = {}
        for compression in methods.COMPRESSIONS:
            run = together(loss=loss, dtype=torch.float64, overlap=overlap, compression=compression)
            first, before = run.loss(0).item(), dist.group.WORLD.bytes_sent
            run.steps(8)
            run.model.synchronize()
            sent[compression] = dist.group.WORLD.bytes_sent - before
            assert run.loss(0) < first
            assert_same_on_all_ranks(run.model.state_dict())
        whole = sent.pop("none")
        assert all(0 < each < 0.3 * whole for each in sent.values()), sent

    trio.run(train)


@pytest.mark.parametrize(
    "options",
    [
        {"overlap": "full"},
        {"overlap": "stale"},
        {"overlap": "full", "compression": "topk"},
        {"overlap": "stale", "compression": "powersgd"},
        {"compression": "sign"},
        {"compression": "int8"},
        {"sync": "local:3"},
        {"sync": "neighbours"},
    ],
    ids=str,
)
def test_a_resumed_job_has_the_same_bits(trio, tmp_path, options):
    def train(rank):
        def start(inner):
            run = together(with_batch_norm, **options)
            model = run.model.module if inner else run.model
            return run, ringway.Checkpointer(tmp_path, model=model, optimizer=run.optimizer)

        unbroken, checkpointer = start(inner=False)
        unbroken.steps(4)
        checkpointer.save(4)
        unbroken.steps(4, 4)
        resumed, checkpointer = start(inner=True)
        resumed.steps(4, checkpointer.resume())
        torch.testing.assert_close(
            resumed.model.state_dict(), unbroken.model.state_dict(), rtol=0, atol=0
        )

    trio.run(train)
