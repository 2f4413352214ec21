"""The built-in tasks: what is trained, on which data, and how far."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn

from ringway._bench import idx

MNIST_WIDTHS = (784, 1000, 1000, 10)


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

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor: ...

    def score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """One number for each sample. Higher is better."""


def mlp(widths: tuple[int, ...]) -> nn.Module:
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


@dataclass(frozen=True)
class Classifier:
    """An MLP that Adam trains to an accuracy."""

    load: Callable[[Path | None], tuple[Samples, Samples]]
    widths: tuple[int, ...]
    target: float
    epochs: int
    batch: int = 100

    def data(self, folder: Path | None) -> tuple[Samples, Samples]:
        return self.load(folder)

    def model(self) -> nn.Module:
        return mlp(self.widths)

    def optimizer(self, model: nn.Module, workers: int) -> torch.optim.Optimizer:
        # A batch k times larger has gradient noise sqrt(k) times smaller, and Adam divides by it.
        return torch.optim.Adam(model.parameters(), lr=1e-3 * math.sqrt(workers), fused=True)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(outputs, labels)

    def score(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return outputs.argmax(dim=1) == labels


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


TASKS: dict[str, Task] = {
    "digits": Classifier(_digits, (64, 512, 512, 10), target=0.975, epochs=100),
    "mnist": Classifier(partial(_images, "mnist"), MNIST_WIDTHS, target=0.975, epochs=20),
    "fashion-mnist": Classifier(
        partial(_images, "fashion-mnist"), MNIST_WIDTHS, target=0.86, epochs=20
    ),
}
