"""Two hosts, each with a small disk of its own: a tmpfs in a mount namespace."""

import contextlib
import errno
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import torch.distributed as dist
from support.namespaces import entering
from support.ranks import Ranks
from support.tools import require, unavailable
from support.values import same
from train.job import steps, train


@pytest.fixture(scope="module")
def hosts():
    with tempfile.TemporaryDirectory() as disk, contextlib.ExitStack() as stack:
        script = f'{require("mount")} -t tmpfs -o size=4m tmpfs "$0" && echo && exec cat'
        command = [require("unshare"), "-Urm", "sh", "-c", script, disk]
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        setup = []
        for _ in range(2):
            holder = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            if not holder.stdout.readline():
                unavailable(f"cannot mount a tmpfs: {holder.stderr.read()}")
            setup.append(entering([f"/proc/{holder.pid}/ns/{kind}" for kind in ("user", "mnt")]))
        with Ranks(2, setup=setup).join() as ranks:
            yield ranks, Path(disk)


@contextlib.contextmanager
def filled(disk, leaving):
    (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - leaving))
    yield
    (disk / "filler").unlink()


# Rank 0's file has about 350 kB, and rank 1's about 50 kB.
@pytest.mark.parametrize(("full", "leaving"), [(0, 0), (0, 200_000), (1, 0), (1, 200_000)])
def test_training_goes_on_and_nothing_is_lost(hosts, full, leaving):
    ranks, disk = hosts
    directory = disk / "checkpoints"

    def check(rank):
        shutil.rmtree(directory, ignore_errors=True)
        train(rank, directory, stop=2, keep=1)
        with (
            filled(disk, leaving) if rank == full else contextlib.nullcontext(),
            pytest.warns(RuntimeWarning, match="was not saved") as caught,
        ):
            assert train(rank, directory, stop=4, keep=1)[0] == 2
            dist.barrier()
        messages = [str(warning.message) for warning in caught]
        assert [message.split()[1] for message in messages] == ["3", "4"]
        assert all(f"rank {full} (" in m and "No space left on device" in m for m in messages)
        assert steps(directory) == [2]
        assert len(list(directory.iterdir())) == 1
        began, ended = train(rank, directory, keep=1)
        assert began == 2
        same(ended, train(rank)[1])

    ranks.run(check)


def test_no_room_to_fetch_is_an_error_on_every_rank(hosts):
    ranks, disk = hosts
    directory = disk / "checkpoints"

    def check(rank):
        shutil.rmtree(directory, ignore_errors=True)
        train(rank, directory, stop=2)
        if rank == 0:
            shutil.rmtree(directory)
        with (
            filled(disk, 100_000) if rank == 0 else contextlib.nullcontext(),
            pytest.raises(OSError, match=r"rank 0 \(.*\): No space left on device") as caught,
        ):
            train(rank, directory)
        assert caught.value.errno == errno.ENOSPC
        assert train(rank, directory, stop=3)[0] == 2

    ranks.run(check)
