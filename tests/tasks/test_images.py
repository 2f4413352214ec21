import pytest
import torch
from support import tools

from ringway._bench.data import files
from ringway._bench.loading import built_in


@pytest.fixture
def fashion_mnist():
    folder = files.SYSTEM_FOLDER / "fashion-mnist"
    if not folder.is_dir():
        tools.unavailable("Debian's dataset-fashion-mnist is not installed")
    return folder


def test_fashion_mnist_is_the_published_data(fashion_mnist):
    training, held_out = built_in("fashion-mnist", light=False).data(fashion_mnist)
    assert training.tensors[0].shape == (60_000, 784)
    assert (training.tensors[0].min(), training.tensors[0].max()) == (0, 1)
    assert held_out.tensors[1].bincount().tolist() == [1000] * 10


def test_the_convnet_sees_the_same_images_with_a_margin(fashion_mnist):
    (_, plain), (_, padded) = (
        built_in(name, light=False).data(fashion_mnist)
        for name in ("fashion-mnist", "fashion-mnist-convnet")
    )
    assert torch.equal(padded.tensors[0][:, 0, 2:30, 2:30].flatten(1), plain.tensors[0])
    assert padded.tensors[0].count_nonzero() == plain.tensors[0].count_nonzero()
    assert built_in("fashion-mnist-convnet", light=False).model()(padded.tensors[0][:2]).shape == (
        2,
        10,
    )


@pytest.mark.slow
def test_the_convnet_learns_alike_with_and_without_overlap(bench, sabotage, fashion_mnist):
    sabotage("""
        from ringway._bench import data
        data.pictures.idx = lambda content, real=data.pictures.idx: real(content)[:2560]
    """)
    done = bench("fashion-mnist-convnet --overlap full --baseline flat --epochs 1 --json")
    ours, theirs = done.records
    assert ours["training"]["steps"] == 40
    assert ours["quality"] > 0.5
    assert ours["quality"] == pytest.approx(theirs["quality"], abs=0.01)


def test_the_convnets_rate_peaks_a_fifth_into_an_epoch():
    rates = [
        built_in("fashion-mnist-convnet", light=False).rate(step, 10, []) for step in range(10)
    ]
    assert rates == pytest.approx([0.5, 1, *(eighths / 8 for eighths in range(8, 0, -1))])


def test_another_data_sets_files_are_refused(bench, fashion_mnist):
    done = bench(f"mnist --data-dir {fashion_mnist}", status=2)
    assert "train-images-idx3-ubyte.gz is truncated, altered or not mnist's" in done.stderr


@pytest.mark.slow
def test_fashion_mnist_reaches_its_target(bench, fashion_mnist):
    (record,) = bench(f"fashion-mnist --backend ringway --data-dir {fashion_mnist} --json").records
    assert record["status"] == "reached"
    assert record["quality"] >= 0.86


def test_the_stated_baseline_is_the_nearest_class_mean(fashion_mnist):
    training, held_out = built_in("fashion-mnist", light=True).data(fashion_mnist)
    (images, labels), (unseen, answers) = training.tensors, held_out.tensors
    means = torch.stack([images[labels == label].mean(dim=0) for label in range(10)])
    accuracy = (torch.cdist(unseen, means).argmin(dim=1) == answers).double().mean()
    assert accuracy == pytest.approx(0.677, abs=5e-4)
