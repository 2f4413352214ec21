"""The built-in tasks: what is trained, on which data, and how far."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ringway._bench import idx
from ringway._bench.models import IMAGE_SIDE, MNIST_WIDTHS, convnet, mlp

_WARM_UP = 0.2  # Of an epoch.


class Samples(NamedTuple):
    inputs: Tensor
    labels: Tensor


class Task(Protocol):
    """A recipe. It knows nothing of ranks or backends, apart from how many workers there are."""

    @property
    def target(self) -> float:
        """The mean score on the held-out samples that ends a run."""

    @property
    def epochs(self) -> int:
        """After so many, the target is missed."""

    @property
    def batch(self) -> int:
        """Samples in a step, on each worker."""

    def data(self, folder: Path | None) -> tuple[Samples, Samples]:
        """The training samples and the held-out ones."""

    def model(self) -> nn.Module: ...

    def optimizer(self, model: nn.Module, workers: int) -> torch.optim.Optimizer: ...

    def rate(self, step: int, steps: int) -> float:
        """The share of the optimizer's learning rate at a step, from 0, of an epoch's `steps`."""

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One number for each sample. Higher is better."""


@dataclass(frozen=True, kw_only=True)
class Classifier:
    """Trained to an accuracy."""

    load: Callable[[Path | None], tuple[Samples, Samples]]
    target: float
    epochs: int
    batch: int

    def data(self, folder: Path | None) -> tuple[Samples, Samples]:
        return self.load(folder)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, labels)

    def score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs.argmax(dim=1) == labels


@dataclass(frozen=True, kw_only=True)
class Perceptron(Classifier):
    """An MLP, under Adam at a constant rate."""

    widths: tuple[int, ...] = MNIST_WIDTHS
    batch: int = 100

    def model(self) -> nn.Module:
        return mlp(self.widths)

    def optimizer(self, model: nn.Module, workers: int) -> torch.optim.Optimizer:
        # A batch k times larger has gradient noise sqrt(k) times smaller, and Adam divides by it.
        return torch.optim.Adam(model.parameters(), lr=1e-3 * math.sqrt(workers), fused=True)

    def rate(self, step: int, steps: int) -> float:
        return 1.0


@dataclass(frozen=True, kw_only=True)
class Convolutional(Classifier):
    """The convolutional net, under SGD at a rate that rises and falls in each epoch."""

    batch: int = 32

    def model(self) -> nn.Module:
        return convnet(channels=1)

    def optimizer(self, model: nn.Module, workers: int) -> torch.optim.Optimizer:
        rate = 0.025 * min(workers, 16)
        return torch.optim.SGD(model.parameters(), rate, momentum=0.9, weight_decay=5e-4)

    def rate(self, step: int, steps: int) -> float:
        rising, falling = (step + 1) / _WARM_UP, (steps - step) / (1 - _WARM_UP)
        return min(rising, falling, steps) / steps


def _digits(_folder: Path | None) -> tuple[Samples, Samples]:
    from sklearn.datasets import load_digits  # Takes seconds, which other tasks are spared.

    images, digits = load_digits(return_X_y=True)
    inputs, labels = torch.tensor(images, dtype=torch.float32) / 16, torch.tensor(digits).long()
    held = torch.arange(len(labels)) % 5 == 0
    return Samples(inputs[~held], labels[~held]), Samples(inputs[held], labels[held])


def _images(name: str, folder: Path | None) -> tuple[Samples, Samples]:
    assert folder is not None, "the command locates the data before it starts a job"
    arrays = [torch.tensor(array) for array in idx.read(idx.DATA_SETS[name], folder)]
    training, held_out = (
        Samples(images.flatten(1).float().div_(255), labels.long())
        for images, labels in (arrays[:2], arrays[2:])
    )
    return training, held_out


def _padded_images(name: str, folder: Path | None) -> tuple[Samples, Samples]:
    side = 28
    margins = [(IMAGE_SIDE - side) // 2] * 4
    training, held_out = (
        Samples(nn.functional.pad(inputs.view(-1, 1, side, side), margins), labels)
        for inputs, labels in _images(name, folder)
    )
    return training, held_out


TASKS: dict[str, Task] = {
    "digits": Perceptron(load=_digits, widths=(64, 512, 512, 10), target=0.975, epochs=100),
    "mnist": Perceptron(load=partial(_images, "mnist"), target=0.975, epochs=20),
    "fashion-mnist": Perceptron(load=partial(_images, "fashion-mnist"), target=0.86, epochs=20),
    "fashion-mnist-convnet": Convolutional(
        load=partial(_padded_images, "fashion-mnist"), target=0.89, epochs=3
    ),
}
