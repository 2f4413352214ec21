"""What one process keeps, skips and refuses in its directory."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.values import same
from train.job import flip_a_bit, generations, noise, seed, steps

import ringway

FORMAT_1 = Path(__file__).parent / "format-1"


def save(directory, *numbers, keep=3):
    for step in numbers:
        assert ringway.Checkpointer(directory, keep=keep, values={"step": step}).save(step)


def rewrite(generation, fields):
    """As another release would have written its manifest."""
    data = json.dumps(fields).encode()
    (generation / "manifest.json").write_bytes(data)
    tag = hashlib.sha256(data).hexdigest()[:12]
    generation.rename(generation.with_name(generation.name[:-12] + tag))


def test_a_new_directory_resumes_at_zero_and_is_not_made_yet(tmp_path):
    checkpointer = ringway.Checkpointer(tmp_path / "a" / "b")
    assert (checkpointer.resume(), checkpointer.epoch) == (0, 0)
    assert not list(tmp_path.iterdir())
    checkpointer.save(np.int64(123_456_789))
    assert checkpointer.resume() == 123_456_789


@pytest.mark.parametrize("name", ["manifest.json", "rank-0.pt"])
@pytest.mark.parametrize(
    "damage",
    [
        flip_a_bit,
        Path.unlink,
        lambda path: path.write_bytes(path.read_bytes()[:-1]),
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"[1]"),
    ],
)
def test_a_damaged_generation_is_skipped_with_a_warning(tmp_path, name, damage):
    save(tmp_path, 1, 2)
    damage(generations(tmp_path)[-1] / name)
    values = {}
    with pytest.warns(RuntimeWarning, match=f"damaged checkpoint .*step-00000002.*{name}"):
        assert ringway.Checkpointer(tmp_path, values=values).resume() == 1
    assert values == {"step": 1}


def test_a_job_never_starts_afresh_over_damaged_generations(tmp_path):
    save(tmp_path, 1, 2)
    for generation in generations(tmp_path):
        flip_a_bit(generation / "rank-0.pt")
    with pytest.warns(RuntimeWarning), pytest.raises(ValueError, match=r"Every .* is damaged"):
        ringway.Checkpointer(tmp_path).resume()
    assert steps(tmp_path) == [1, 2]


def test_damaged_generations_do_not_count_as_kept(tmp_path):
    save(tmp_path, 1, 3, 5)
    for generation in generations(tmp_path)[1:]:
        flip_a_bit(generation / "rank-0.pt")
    checkpointer = ringway.Checkpointer(tmp_path, keep=2)
    with pytest.warns(RuntimeWarning):
        assert checkpointer.resume() == 1
    checkpointer.save(4)
    assert steps(tmp_path) == [1, 3, 4, 5]
    checkpointer.save(6)
    assert steps(tmp_path) == [4, 5, 6]
    checkpointer.save(7)
    assert steps(tmp_path) == [6, 7]


def test_the_later_of_two_saves_of_a_step_wins(tmp_path):
    values = {}
    checkpointer = ringway.Checkpointer(tmp_path, values=values)
    for attempt in range(8):
        values["attempt"] = attempt
        checkpointer.save(1)
        checkpointer.resume()
        assert values == {"attempt": attempt}


def test_a_save_that_resume_would_pass_over_is_refused(tmp_path):
    save(tmp_path, 10)
    with pytest.raises(ValueError, match=r"step 9, because .* later step-00000010.*resume\(\)"):
        save(tmp_path, 9)
    assert steps(tmp_path) == [10]


def test_only_our_own_files_are_removed(tmp_path):
    directory = tmp_path / "checkpoints"
    save(directory, 1, 2)
    first, second = generations(directory)
    second.rename(tmp_path / "archive")
    second.symlink_to(tmp_path / "archive")
    theirs = [
        first / "notes.txt",
        directory / "rank-0.pt",
        directory / "step-00000000" / "rank-0.pt",
        directory / "draft-paper" / "manifest.json",
    ]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    save(directory, 3, keep=1)
    assert all(path.exists() for path in [*theirs, tmp_path / "archive" / "rank-0.pt"])
    assert list(first.iterdir()) == [first / "notes.txt"]
    assert ringway.Checkpointer(directory).resume() == 3


def test_a_newer_format_is_neither_skipped_nor_removed(tmp_path):
    save(tmp_path, 1, 2)
    rewrite(generations(tmp_path)[-1], {"format": 2})
    checkpointer = ringway.Checkpointer(tmp_path, keep=1)
    for call in (checkpointer.resume, lambda: checkpointer.save(3)):
        with pytest.raises(ValueError, match=r"format 2, .* up to 1\. Upgrade Ringway"):
            call()
    assert steps(tmp_path) == [1, 2]


def test_damage_is_not_taken_for_a_newer_format(tmp_path):
    save(tmp_path, 1, 2)
    manifest = generations(tmp_path)[-1] / "manifest.json"
    manifest.write_bytes(manifest.read_bytes().replace(b'"format": 1', b'"format": 3'))  # One bit.
    with pytest.warns(RuntimeWarning, match="damaged checkpoint .*step-00000002"):
        assert ringway.Checkpointer(tmp_path).resume() == 1


def test_fields_that_a_later_release_adds_are_ignored(tmp_path):
    save(tmp_path, 1, 2)
    newest = generations(tmp_path)[-1]
    fields = json.loads((newest / "manifest.json").read_text())
    fields["note"] = fields["files"][0]["host"] = "new"
    rewrite(newest, fields)
    assert ringway.Checkpointer(tmp_path).resume() == 2


def test_a_generation_is_not_taken_for_an_empty_directory(tmp_path):
    save(tmp_path / "all", 1, 2)
    first = generations(tmp_path / "all")[0]
    with pytest.raises(ValueError, match=r"is one generation, .* copy it into an empty directory"):
        ringway.Checkpointer(first).resume()
    shutil.copytree(first, tmp_path / "empty" / first.name)
    assert ringway.Checkpointer(tmp_path / "empty").resume() == 1


def test_format_1_opens(shared, tmp_path):
    """Two ranks saved it at step 7, after the first batch of epoch 2. Never make it again."""
    shutil.copytree(FORMAT_1, tmp_path, dirs_exist_ok=True)

    def check(rank):
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1))
        optimizer = torch.optim.SGD(model.parameters(), lr=1)
        values = {}
        checkpointer = ringway.Checkpointer(
            tmp_path, model=model, optimizer=optimizer, values=values
        )
        assert (checkpointer.resume(), checkpointer.epoch) == (7, 2)
        same(model.module.weight, torch.tensor([[0.5, 1.0]]))
        same(optimizer.state[model.module.bias]["momentum_buffer"], torch.ones(1))
        assert optimizer.param_groups[0]["lr"] == 0.5
        same(values, {"rank": torch.tensor(rank)})
        assert list(checkpointer.batches("abc", 2)) == ["b", "c"]
        drawn = noise()
        seed(rank)
        assert drawn == noise()

    shared(2).run(check)


def test_plain_pytorch_reads_the_weights():
    [generation] = generations(FORMAT_1)
    saved = torch.load(generation / "rank-0.pt", weights_only=True)
    same(saved["objects"]["model"]["weight"], torch.tensor([[0.5, 1.0]]))
