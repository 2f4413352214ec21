"""Classifiers of images."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import TensorDataset

from ringway._bench.data import FASHION_MNIST, MNIST, DataSet, locate, pictures, read
from ringway._bench.models import IMAGE_SIDE, MNIST_WIDTHS, convnet, mlp
from ringway._bench.tasks.builtin import BuiltIn, Maker

_WARM_UP = 0.2  # Of an epoch.


class Classifier(BuiltIn):
    metric = "accuracy"
    data_set: DataSet | None = None

    def prepare(self, folder: Path | None) -> Path | None:
        return locate(self.data_set, folder) if self.data_set else None

    def data(self, folder: Path | None) -> tuple[Any, Any]:
        if self.data_set is None:
            return _digits()
        training, held_out = (
            TensorDataset(images.flatten(1).float().div_(255), labels)
            for images, labels in self.pictures(folder)
        )
        return training, held_out

    def pictures(self, folder: Path | None) -> list[tuple[Tensor, Tensor]]:
        """Bytes of [image, channel, row, column] and labels, to train on and held out."""
        assert self.data_set is not None and folder is not None
        contents = read(self.data_set, folder)
        self.checksum = contents.checksum
        decode = pictures.cifar_parts if self.data_set.archive else pictures.idx_parts
        parts = decode(list(contents.files.values()))
        return [(torch.tensor(images), torch.tensor(labels).long()) for images, labels in parts]

    def loss(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, labels = batch
        return nn.functional.cross_entropy(model(inputs), labels)

    def score(self, model: nn.Module, batch: tuple[Tensor, Tensor]) -> Tensor:
        inputs, labels = batch
        guesses: Tensor = model(inputs).argmax(dim=1)
        return guesses == labels


class Perceptron(Classifier):
    """An MLP, under Adam at a constant rate."""

    widths: tuple[int, ...] = MNIST_WIDTHS
    batch = 100

    def model(self) -> nn.Module:
        return mlp(self.widths)

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        # A batch k times larger has gradient noise sqrt(k) times smaller, and Adam divides by it.
        return torch.optim.Adam(model.parameters(), lr=1e-3 * math.sqrt(scale), fused=True)


class Convolutional(Classifier):
    """The convolutional net, under SGD at a rate that rises and falls in each epoch."""

    batch = 32

    def data(self, folder: Path | None) -> tuple[TensorDataset, TensorDataset]:
        side = 28
        margins = [(IMAGE_SIDE - side) // 2] * 4
        training, held_out = (
            TensorDataset(nn.functional.pad(inputs.view(-1, 1, side, side), margins), labels)
            for inputs, labels in (each.tensors for each in super().data(folder))
        )
        return training, held_out

    def model(self) -> nn.Module:
        return convnet(channels=1)

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        rate = 0.025 * min(scale, 16)
        return torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4)

    def rate(self, step: int, steps: int, qualities: Sequence[float]) -> float:
        step %= steps
        rising, falling = (step + 1) / _WARM_UP, (steps - step) / (1 - _WARM_UP)
        return min(rising, falling, steps) / steps


def _digits() -> tuple[TensorDataset, TensorDataset]:
    from sklearn.datasets import load_digits  # Takes seconds, which other tasks are spared.

    images, digits = load_digits(return_X_y=True)
    inputs, labels = torch.tensor(images, dtype=torch.float32) / 16, torch.tensor(digits).long()
    held = torch.arange(len(labels)) % 5 == 0
    return TensorDataset(inputs[~held], labels[~held]), TensorDataset(inputs[held], labels[held])


TASKS: dict[str, Maker] = {
    "digits": lambda light: Perceptron(
        widths=(64, 512, 512, 10), target=0.95 if light else 0.975, epochs=100
    ),
    "mnist": lambda light: Perceptron(
        data_set=MNIST, target=0.95 if light else 0.975, epochs=20, evaluations=4 if light else 1
    ),
    "fashion-mnist": lambda light: Perceptron(
        data_set=FASHION_MNIST,
        target=0.82 if light else 0.86,
        epochs=20,
        evaluations=4 if light else 1,
    ),
    "fashion-mnist-convnet": lambda light: Convolutional(
        data_set=FASHION_MNIST,
        target=0.8 if light else 0.89,
        epochs=3,
        evaluations=6 if light else 1,
    ),
}
