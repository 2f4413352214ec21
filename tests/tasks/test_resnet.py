import hashlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.tasks import cifar_bytes, shades, shrink
from torch.optim.lr_scheduler import ReduceLROnPlateau

from ringway._bench.data import CIFAR_10
from ringway._bench.loading import built_in
from ringway._bench.tasks import plateau, resnet


def test_the_net_has_twenty_layers_and_the_published_size():
    model = built_in("cifar10-resnet20", light=False).model()
    assert sum(weight.shape[2:] == (3, 3) for weight in model.parameters()) + 1 == 20
    assert sum(weight.numel() for weight in model.parameters()) == 272_474


def test_cifar_is_normalised_by_channel_and_only_training_is_augmented(tmp_path):
    images, labels = shades(12, 3, 32)
    images[:, 1] //= 2
    task = built_in("cifar10-resnet20", light=False)
    shrink(task, tmp_path, map(cifar_bytes, np.split(images, 6), np.split(labels, 6)))
    training, held_out = task.data(task.prepare(tmp_path))
    mean, deviation = (f(images[:10], axis=(0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    expected = (images - mean) / deviation
    inputs, classes = held_out.__getitems__([0, 1])
    np.testing.assert_allclose(inputs, expected[10:], atol=1e-5)
    assert classes.tolist() == labels[10:].tolist()
    assert len(training) == 10
    assert not np.allclose(training.__getitems__(list(range(10)))[0], expected[:10], atol=0.1)


def test_augmentation_gives_every_shift_and_mirror_and_nothing_else():
    torch.manual_seed(0)
    image = torch.arange(1, 2 * 10 * 12 + 1, dtype=torch.uint8).view(2, 10, 12)
    padded = np.pad(image, [(0, 0), (4, 4), (4, 4)])
    expected = {
        padded[:, top : top + 10, left : left + 12][:, :, ::way].tobytes()
        for top in range(9)
        for left in range(9)
        for way in (1, -1)
    }
    found = resnet.augmented(image.expand(3000, -1, -1, -1))
    assert {each.tobytes() for each in found.numpy()} == expected


@given(st.lists(st.integers(0, 8), max_size=20), st.integers(0, 2))
def test_plateaus_are_pytorchs(levels, patience):
    qualities = [0.8 + 0.003 * level for level in levels]
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1)
    oracle = ReduceLROnPlateau(optimizer, "max", 0.5, patience, plateau.GAIN, "abs")
    for quality in qualities:
        oracle.step(quality)
    twice_an_epoch = [each for quality in qualities for each in (1.0, quality)]
    assert 0.5 ** plateau.plateaus(twice_an_epoch, 2, patience) == optimizer.param_groups[0]["lr"]


@pytest.mark.parametrize(
    ("workers", "rates"),
    [
        (1, [0.02] * 10),
        (4, [0.02, 0.05, 0.08, 0.08, 0.08, 0.04, 0.04, 0.02, 0.02, 0.02]),
    ],
)
def test_the_rate_warms_up_and_halves_while_nothing_is_gained(workers, rates):
    task = built_in("cifar10-resnet20", light=False)
    peak = task.optimizer(torch.nn.Linear(1, 1), workers).defaults["lr"]
    found = [peak * task.rate(50 * epoch, 50, [0.5] * epoch) for epoch in range(10)]
    assert found == pytest.approx(rates)


@pytest.mark.slow
def test_the_command_trains_on_files_of_cifars_size(bench, sabotage, tmp_path):
    images, _ = shades(10, 3, 32)
    content = cifar_bytes(images, range(10)) * 1000
    (folder := tmp_path / "cifar-10-batches-bin").mkdir()
    for file in CIFAR_10.files:
        (folder / file.name).write_bytes(content)
    sabotage("""
        from ringway._bench.data import pictures
        pictures._cifar = lambda content, real=pictures._cifar: real(content[: 40 * 3073])
    """)
    flags = "--light --batch 10 --epochs 12 --target 0.2 --backend ringway --overlap full"
    (record,) = bench(f"cifar-10 --data-dir . {flags} --json").records
    assert (record["task"], record["status"]) == ("cifar10-resnet20", "reached")
    assert record["data_checksum"] == f"sha256:{hashlib.sha256(content * 6).hexdigest()}"
