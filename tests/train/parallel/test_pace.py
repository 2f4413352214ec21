"""A rank's own time leaves out its waits, and a straggler is named once."""

import contextlib
import io
import socket
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from support import training
from support.balancing import WIDTH, balanced, epochs, loss, samples, small
from torch import nn

import ringway
from ringway._collectives import native
from ringway._train import waits
from ringway._train.parallel import pace, wire


def printed(rank, costs, *options):
    """What jobs with these options print, one after the other."""
    with mock.patch.object(pace, "_named", False), contextlib.redirect_stderr(io.StringIO()) as out:
        for each in options:
            with balanced(12 * 35, cost=lambda rank, _: costs[rank], **each) as run:
                epochs(1)(run)
                run.model.synchronize()
    return out.getvalue()


@pytest.mark.parametrize(
    "options", [{}, {"overlap": "full"}, {"overlap": "stale"}, {"sync": "local:1"}], ids=str
)
def test_rank_0_names_a_straggler_once(shared, options):
    jobs = [{"balance": None, **options}] * 2
    first, *others = shared(3).run(printed, (0.01, 0.01, 0.03), *jobs)
    assert first.startswith(f"ringway: rank 2 ({socket.gethostname()}) is a straggler, 3.0x slower")
    assert "120.0 ms of work against 40.0 ms" in first and "balance=sharder" in first
    assert first.count("\n") == 1 and others == ["", ""]


def test_equal_or_balanced_ranks_have_no_straggler(shared):
    assert shared(3).run(printed, (0.1, 0.11, 0.1), {"balance": None}) == [""] * 3
    assert shared(3).run(printed, (0.1, 0.1, 0.3), {}, {"shares": (1, 1, 1)}) == [""] * 3


@pytest.mark.parametrize("overlap", ["backward", "full", "stale"])
def test_waits_for_other_ranks_are_not_a_ranks_own_time(backends, overlap):
    """On a made-up clock, a step's work takes a second and each wait an hour."""

    def measure(_):
        now, heard = [0.0], []

        def slow(function):
            def call(*args, **kwargs):
                now[0] += 3600
                return function(*args, **kwargs)

            return call

        def network():
            return ringway.sync_batch_norm(nn.Sequential(small(), nn.BatchNorm1d(WIDTH)))

        models = [ringway.parallelize(*training.built(network), overlap=overlap) for _ in range(2)]
        with (
            mock.patch.object(waits, "monotonic", lambda: now[0]),
            mock.patch.object(waits, "_excused", 0.0),
            mock.patch.object(native, "monotonic", lambda: now[0]),
            mock.patch.object(wire.Transfer, "wait", slow(wire.Transfer.wait)),
            mock.patch.object(dist, "all_gather", slow(dist.all_gather)),
            mock.patch.object(dist, "all_reduce", slow_if_blocking(slow, dist.all_reduce)),
            mock.patch.object(pace.Pace, "hear", lambda self, note: heard.append((self, note))),
        ):
            for _ in range(4):
                now[0] += 1
                for model, optimizer in models:
                    optimizer.zero_grad()
                    loss(model, samples(4)).backward()
                    optimizer.step()
            for model, _ in models:
                model.synchronize()
        assert now[0] > 8 * 3 * 3600
        return [each._times.unpack(note) for each, note in heard[2:]]

    def slow_if_blocking(slow, function):
        return lambda *args, **kwargs: (slow(function) if kwargs else function)(*args, **kwargs)

    assert backends.run(measure)[0] == [pytest.approx((1, 1, 1), abs=1e-3)] * 6


def test_nor_are_the_scripts_own_collectives_on_our_backend(shared):
    def measure(_):
        hours = iter(range(0, 10**6, 3600))
        with (
            mock.patch.object(waits, "monotonic", lambda: 0.0),
            mock.patch.object(native, "monotonic", lambda: next(hours)),
        ):
            before = waits.own_time()
            dist.all_reduce(torch.ones(1))
            dist.all_reduce(torch.ones(1), async_op=True).wait()
            return before - waits.own_time()

    assert shared(3).run(measure) == [pytest.approx(2 * 3600)] * 3
