"""SIGKILL, at random moments and before each thing that a save does to the disk."""

import itertools
import os
import random
import shutil
import signal
import sys
import threading
import warnings

import pytest
import torch
from support.ranks import Ranks
from support.values import same
from train.job import steps, train

import ringway

DISK_EVENTS = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir"}


def die_at(count, directory, delay=0.0):
    """Kill this process `delay` seconds after it turns to `directory` for the count-th time."""
    counter = itertools.count(1)

    def watch(event, args):
        if event in DISK_EVENTS and str(directory) in str(args[0]) and next(counter) == count:
            killer = threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL))
            killer.start() if delay else killer.run()

    sys.addaudithook(watch)


def test_a_kill_anywhere_in_a_save_leaves_the_old_generation_or_the_new(tmp_path):
    def save(directory, step):
        values = {"weights": torch.full((1000,), step)}
        ringway.Checkpointer(directory, keep=1, values=values).save(step)

    def check(rank):
        warnings.simplefilter("error", RuntimeWarning)
        found = []
        for count in itertools.count(1):
            directory = tmp_path / str(count)
            save(directory, 1)
            if not (child := os.fork()):
                die_at(count, directory)
                save(directory, 2)
                os._exit(0)
            killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
            values = {}
            found.append(ringway.Checkpointer(directory, values=values).resume())
            same(values["weights"], torch.full((1000,), found[-1]))
            save(directory, 3)
            assert len(list(directory.iterdir())) == 1
            if not killed:
                return found

    with Ranks(1) as ranks:
        [found] = ranks.run(check)
    assert found == sorted(found)
    assert found.count(1) > 3
    assert found.count(2) > 3


@pytest.mark.parametrize(
    ("seed", "backend", "disks"),
    [
        (0, "ringway", 3),
        *(
            pytest.param(seed, backend, disks, marks=pytest.mark.slow)
            for seed, (backend, disks) in enumerate(
                itertools.product(["ringway", "gloo"], [1, 2, 3]), start=1
            )
        ),
    ],
)
def test_a_job_killed_again_and_again_ends_as_if_it_never_was(
    shared, tmp_path, seed, backend, disks
):
    def attempt(rank, victim, count, delay):
        warnings.simplefilter("error", RuntimeWarning)  # A kill never leaves damage.
        if rank == victim:
            die_at(count, tmp_path, delay)
        return train(rank, tmp_path / str(rank % disks), keep=2)

    chance = random.Random(seed)
    kills = 0
    for _ in range(12 if seed else 4):
        with Ranks(3).join(backend) as ranks:
            victim = chance.randrange(3)
            delay = chance.choice([0, chance.uniform(0, 0.03)])
            ranks.submit(attempt, victim, chance.randint(1, 30), delay)
            try:
                ranks.outcomes(until_error=True)
            except (AssertionError, RuntimeError):  # Leaving the block kills the others.
                ranks.processes[victim].wait(30)  # Nothing else may have ended the job.
                kills += 1
        # Now and then a host also loses its disk, if another has one to resume from.
        if disks > 1 and chance.random() < 0.3 and steps(tmp_path / "1"):
            shutil.rmtree(tmp_path / "0")
    assert kills >= 2

    def finish(rank):
        began, ended = train(rank, tmp_path / str(rank % disks), keep=2)
        assert began > 0
        same(ended, train(rank)[1])

    shared(3, backend).run(finish)
