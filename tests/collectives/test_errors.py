"""A mismatch, a rank that is gone, a timeout or Ctrl-C raises, and never gives a wrong result."""

import os
import re
import signal
import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from support.ranks import Died, Ranks
from support.tools import slow
from support.values import Elsewhere
from torch.nn.parallel import DistributedDataParallel

from ringway import JobError

ones = torch.ones

# What most ranks call, what rank 1 calls, and what the message must say.
MISMATCHES = {
    "length": (
        lambda g: dist.all_reduce(ones(1000), group=g),
        lambda g: dist.all_reduce(ones(500), group=g),
        ["all_reduce float32[1000]", "rank 1: all_reduce float32[500]", "number of elements"],
    ),
    "length, and so the algorithm": (
        lambda g: dist.all_reduce(ones(2_000_000), group=g),
        lambda g: dist.all_reduce(ones(0), group=g),
        ["all_reduce float32[2000000]", "rank 1: all_reduce float32[0]"],
    ),
    "dtype": (
        lambda g: dist.all_reduce(ones(8), group=g),
        lambda g: dist.all_reduce(ones(8, dtype=torch.int32), group=g, async_op=True).wait(),
        ["all_reduce float32[8]", "rank 1: all_reduce int32[8]", "same dtype"],
    ),
    "kind": (
        lambda g: dist.all_reduce(ones(8), group=g),
        lambda g: dist.broadcast(Elsewhere(ones(8)), 1, group=g),
        ["rank 1: broadcast float32[8] with root 1", "same calls in the same order"],
    ),
    "reduce operation": (
        lambda g: dist.all_reduce(ones(8), group=g),
        lambda g: dist.all_reduce(ones(8), dist.ReduceOp.MAX, group=g),
        ["with SUM", "with MAX", "same reduce operation"],
    ),
    "root": (
        lambda g: dist.broadcast(ones(8), 0, group=g),
        lambda g: dist.broadcast(ones(8), 1, group=g),
        ["with root 0", "with root 1", "same root"],
    ),
    "splits": (
        lambda g: dist.all_to_all_single(ones(2 * g.size()), ones(2 * g.size()), group=g),
        lambda g: dist.all_to_all_single(ones(3 * g.size()), ones(3 * g.size()), group=g),
        ["all_to_all float32[2]", "rank 1: all_to_all float32[3]"],
    ),
    "message": (
        lambda g: g.rank() == 0 and dist.send(ones(4), 1, group=g, tag=7),
        lambda g: dist.recv(ones(5), 0, group=g, tag=7),
        ["rank 0: send float32[4]", "rank 1: recv float32[5]", "a message with tag 7"],
    ),
}


@pytest.mark.parametrize("setup", ["shm-2", "shm-4", "tcp-3", "hosts-5"])
@pytest.mark.parametrize("case", MISMATCHES)
def test_a_mismatch_is_named_on_every_rank(shared, setup, case):
    usual, odd, expected = MISMATCHES[case]

    def check(rank):
        group = dist.new_group()
        with pytest.raises(JobError) as caught:
            (odd if rank == 1 else usual)(group)
            dist.barrier(group)  # For a rank whose own part in the call was sound.
        with pytest.raises(JobError, match=re.escape(str(caught.value))):
            dist.all_reduce(ones(1), group=group)
        dist.destroy_process_group(group)
        dist.barrier()  # Other groups are whole.
        return str(caught.value)

    ranks = shared(setup)
    for message in ranks.run(check):
        assert f"pid {ranks.processes[1].pid})" in message
        assert all(part in message for part in expected), message


def test_a_failure_in_backward_keeps_its_class(pair):
    def check(rank):
        group = dist.new_group()
        model = DistributedDataParallel(torch.nn.Linear(4, 4), process_group=group)
        with pytest.raises(JobError, match="barrier"):
            model(ones(4)).sum().backward() if rank == 0 else dist.barrier(group)
        dist.destroy_process_group(group)

    pair.run(check)


@pytest.mark.parametrize("form", [lambda t: t, Elsewhere], ids=["direct", "staged"])
def test_a_future_carries_the_failure(pair, form):
    def check(rank):
        group = dist.new_group()
        work = dist.all_reduce(form(ones(1 + rank)), group=group, async_op=True)
        with pytest.raises(RuntimeError, match="disagree"):
            work.get_future().wait()
        assert isinstance(work.exception(), JobError)
        dist.destroy_process_group(group)

    pair.run(check)


WAITS = {
    "blocking": lambda g: dist.all_reduce(ones(100_000), group=g),
    "async": lambda g: dist.all_reduce(ones(1), group=g, async_op=True).wait(),
    "staged": lambda g: dist.all_reduce(Elsewhere(ones(1)), group=g, async_op=True).wait(),
    "recv": lambda g: dist.recv(ones(1), 1, group=g),
    "send": lambda g: dist.send(ones(100_000), 1, group=g),
}


@pytest.mark.parametrize("wait", WAITS)
def test_the_groups_timeout_holds(native, wait):
    def check(rank):
        group = dist.new_group([0, 1])
        if rank == 0:
            group.set_timeout(timedelta(seconds=0.2))
            with pytest.raises(JobError, match=r"timed out after 0.2 s, waiting for rank 1 "):
                WAITS[wait](group)
        dist.barrier()
        dist.destroy_process_group(group)

    native.run(check)


def test_the_groups_timeout_holds_for_a_call_that_is_only_polled(pair):
    def check(rank):
        group = dist.new_group()
        if rank == 0:
            group.set_timeout(timedelta(seconds=0.2))
            work = dist.all_reduce(ones(1), group=group, async_op=True)
            while not work.is_completed():
                time.sleep(0.01)
            assert "timed out after 0.2 s" in str(work.exception())
        dist.barrier()
        dist.destroy_process_group(group)

    pair.run(check, seconds=20)


def test_a_rank_that_leaves_stays_for_the_collectives_that_it_started(pair):
    def check(rank):
        from unittest import mock

        group = dist.new_group()
        time.sleep(0.3 * rank)
        dist.all_reduce(tensor := ones(1 << 20), group=group, async_op=rank == 0)
        with mock.patch("ringway._collectives.dispatch.LINGER_SECONDS", 0):
            dist.destroy_process_group(group)
        assert (tensor == 2).all()

    pair.run(check)


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_interrupts_a_wait_and_the_others_are_told(pair, wait):
    def check(rank):
        group = dist.new_group()
        if rank == 0:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(KeyboardInterrupt):
                WAITS[wait](group)
        dist.barrier()
        with pytest.raises(JobError, match=r"rank 0 \(.*\) was interrupted"):
            dist.recv(ones(1), 1 - rank, group=group, tag=9)
        dist.destroy_process_group(group)

    pair.run(check)


@pytest.mark.parametrize(
    ("transport", "wait"),
    [
        ("shm", "blocking"),
        ("shm", "send"),
        ("tcp", "recv"),
        slow("shm", "recv"),
        slow("tcp", "blocking"),
        slow("tcp", "send"),
    ],
)
def test_a_killed_rank_is_named_though_its_child_lives(transport, wait):
    def check(rank):
        if rank == 1:
            if os.fork() == 0:
                os.closerange(0, 3)
                time.sleep(3)
                os._exit(0)
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        WAITS[wait](dist.group.WORLD)

    with Ranks(4, env={"RINGWAY_TRANSPORT": transport}) as ranks:
        ranks.join().run(lambda _: dist.group.WORLD.set_timeout(timedelta(seconds=2)))
        outcomes = ranks.attempt(check)
    assert isinstance(outcomes.pop(1), Died)
    for error in outcomes:
        assert isinstance(error, JobError)
        assert re.match(rf"rank 1 \(.*, pid {ranks.processes[1].pid}\) is gone", str(error))


def test_a_rank_may_leave_once_its_part_is_done(native):
    def check(rank):
        group, tensor = dist.new_group([0, 1]), torch.full((3_000_000,), float(rank))
        if rank == 0:
            dist.send(ones(10), 1, group=group)
            dist.isend(tensor, 1, group=group)  # Never waited for.
        elif rank == 1:
            time.sleep(0.2)
            dist.recv(small := torch.zeros(10), 0, group=group)
            dist.recv(tensor, 0, group=group)
            assert small.all() and not tensor.any()
            with pytest.raises(JobError, match="is gone"):
                dist.recv(small, group=group)
        dist.destroy_process_group(group)

    native.run(check)
