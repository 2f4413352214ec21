"""Directories that hold different things. Ranks 0 and 2 share one, and rank 1 has its own."""

import shutil
import tracemalloc
import warnings

import pytest
import torch
import torch.distributed as dist
from support.values import same
from train.job import flip_a_bit, generations, steps

import ringway


@pytest.fixture
def disks(tmp_path):
    return [tmp_path / "a", tmp_path / "b", tmp_path / "a"]


def values_of(rank, step, attempt=0):
    return {"shared": torch.full((1000,), step + attempt), "own": torch.tensor([rank, attempt])}


def save(rank, disks, step, attempt=0):
    assert ringway.Checkpointer(disks[rank], values=values_of(rank, step, attempt)).save(step)


def resume(rank, disks, step, attempt=0):
    """The warnings, after checking what was loaded."""
    values = {}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert ringway.Checkpointer(disks[rank], values=values).resume() == step
    same(values, values_of(rank, step, attempt))
    return [str(warning.message) for warning in caught]


def contents(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.glob("*/*")}


@pytest.mark.parametrize("backend", ["ringway", "gloo"])
@pytest.mark.parametrize("lost", [0, 1])
def test_a_host_that_lost_its_disk_gets_the_generation_back(shared, disks, backend, lost):
    ranks = shared(3, backend)
    ranks.run(save, disks, 1)
    before = contents(disks[0])
    assert contents(disks[1]) == before
    shutil.rmtree(disks[lost])
    assert ranks.run(resume, disks, 1) == [[]] * 3
    assert contents(disks[lost]) == before


def test_the_newest_wins_though_only_one_host_has_it(trio, disks):
    for step in (1, 2):
        trio.run(save, disks, step)
    shutil.rmtree(generations(disks[0])[-1])
    assert trio.run(resume, disks, 2) == [[]] * 3


def test_copies_with_different_damage_mend_each_other(trio, disks):
    trio.run(save, disks, 1)
    before = contents(disks[0])
    [a], [b] = generations(disks[0]), generations(disks[1])
    flip_a_bit(a / "rank-0.pt")
    flip_a_bit(a / "manifest.json")
    (b / "rank-1.pt").unlink()
    assert trio.run(resume, disks, 1) == [[]] * 3
    assert contents(disks[0]) == contents(disks[1]) == before


def test_a_manifest_is_mended_though_the_other_files_are_intact(trio, disks):
    trio.run(save, disks, 1)
    before = contents(disks[1])
    flip_a_bit(generations(disks[1])[0] / "manifest.json")
    assert trio.run(resume, disks, 1) == [[]] * 3
    assert contents(disks[1]) == before


def test_all_ranks_skip_a_generation_that_lacks_one_ranks_file(trio, disks):
    for step in (1, 2):
        trio.run(save, disks, step)
    for disk in disks[:2]:
        flip_a_bit(generations(disk)[-1] / "rank-2.pt")
    for [message] in trio.run(resume, disks, 1):
        assert "step-00000002" in message
        assert message.endswith("no rank has an intact rank-2.pt")


def test_two_attempts_at_one_step_are_never_mixed(trio, disks, tmp_path):
    trio.run(save, [disks[0]] * 3, 5, 100)
    trio.run(save, [disks[1]] * 3, 5, 200)
    later = generations(disks[1])[0].name
    assert trio.run(resume, disks, 5, 200) == [[]] * 3
    for disk in disks[:2]:
        (disk / later / "rank-1.pt").unlink()
    assert all(trio.run(resume, disks, 5, 100))


def test_each_host_prunes_its_own_directory(trio, disks):
    for step in range(5):
        trio.run(save, disks, step)
    assert steps(disks[0]) == steps(disks[1]) == [2, 3, 4]


def test_a_shared_disk_stores_equal_tensors_once_and_sends_no_file(trio, tmp_path):
    def check(rank):
        values = {"weights": torch.ones(1 << 20), "pair": torch.full((1 << 10,), rank % 2)}
        before = dist.group.WORLD.bytes_sent
        checkpointer = ringway.Checkpointer(tmp_path, values=values)
        checkpointer.save(1)
        checkpointer.resume()
        same(values["pair"], torch.full((1 << 10,), rank % 2))
        return dist.group.WORLD.bytes_sent - before

    assert max(trio.run(check)) < 20_000
    assert sum(map(len, contents(tmp_path).values())) < 1.05 * (4 << 20)


def test_fetching_a_large_file_takes_little_memory(trio, disks):
    def large():
        return {"weights": torch.arange(5_000_001)}  # 40 MB

    trio.run(lambda rank: ringway.Checkpointer(disks[rank], values=large()).save(1))
    shutil.rmtree(disks[1])

    def check(rank):
        values = {}
        tracemalloc.start()  # It sees the pieces, but not the tensors that are loaded.
        ringway.Checkpointer(disks[rank], values=values).resume()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert torch.equal(values["weights"], large()["weights"])
        assert peak < 12 << 20

    trio.run(check)


class Broken:
    def state_dict(self):
        raise KeyError("oops")

    def load_state_dict(self, state):
        raise KeyError("oops")


def test_a_failure_on_one_rank_is_raised_on_all_and_leaves_the_group_whole(trio, disks, tmp_path):
    (tmp_path / "file").touch()

    def check(rank):
        def checkpointer(on_rank_1):
            return ringway.Checkpointer(disks[rank], values=on_rank_1 if rank == 1 else {})

        with pytest.raises(ValueError, match="rank 0 has 0 and rank 2 has 1"):
            checkpointer({}).save(rank // 2)
        with pytest.raises(ValueError, match=r"rank 1 \(.*\): values\['x'\] is a object"):
            checkpointer({"x": object()}).save(1)
        with pytest.raises(RuntimeError, match=r"rank 1 \(.*\): KeyError: 'oops'"):
            checkpointer(Broken()).save(1)
        with pytest.raises(NotADirectoryError, match=r"rank 1 \(.*\): Not a directory"):
            ringway.Checkpointer(tmp_path / "file" if rank == 1 else disks[rank]).save(1)
        save(rank, disks, 1)
        with pytest.raises(ValueError, match=r"rank 1 \(.*\): The checkpoint does not fit values"):
            checkpointer(Broken()).resume()
        assert resume(rank, disks, 1) == []

    trio.run(check)


def test_a_sharded_model_is_refused(trio, tmp_path):
    def check(rank):
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        model = fully_shard(torch.nn.Linear(6, 6), mesh=init_device_mesh("cpu", (3,)))
        with pytest.raises(ValueError, match=r"model\['weight'\] is a DTensor.*checkpoint"):
            ringway.Checkpointer(tmp_path, model=model).save(1)

    trio.run(check)
    assert not list(tmp_path.iterdir())
