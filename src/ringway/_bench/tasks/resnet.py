"""ResNet-20, with MLBench's recipe for CIFAR-10."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ringway._bench.data import CIFAR_10, FASHION_MNIST
from ringway._bench.models import ResNet20
from ringway._bench.tasks.builtin import Maker
from ringway._bench.tasks.images import Classifier
from ringway._bench.tasks.plateau import plateaus

_SHIFT = 4  # Pixels, each way.


@dataclass
class Pictures:
    """Stay bytes, a quarter of the memory, until a loader asks for a whole batch of them."""

    images: Tensor
    labels: Tensor
    mean: Tensor
    deviation: Tensor
    augment: bool

    def __len__(self) -> int:
        return len(self.labels)

    def __getitems__(self, numbers: list[int]) -> tuple[Tensor, Tensor]:
        images = augmented(self.images[numbers]) if self.augment else self.images[numbers]
        return (images - self.mean) / self.deviation, self.labels[numbers]


def augmented(images: Tensor) -> Tensor:
    """Each is shifted at random over a black ground, and half are mirrored."""
    count, _, height, width = images.shape
    padded = nn.functional.pad(images, [_SHIFT] * 4)
    crops = padded.unfold(2, height, 1).unfold(3, width, 1)  # [image, channel, top, left, ...]
    top, left = torch.randint(2 * _SHIFT + 1, (2, count))
    shifted = crops[torch.arange(count), :, top, left]
    return torch.where(torch.rand(count, 1, 1, 1) < 0.5, shifted.flip(3), shifted)


def moments(images: Tensor) -> tuple[Tensor, Tensor]:
    """Each channel's mean and standard deviation, from exact counts: the same on every host."""
    counts = torch.stack([each.flatten().bincount(minlength=256) for each in images.unbind(1)])
    shares, levels = counts.double() / counts.sum(dim=1, keepdim=True), torch.arange(256)
    mean = (shares * levels).sum(dim=1, keepdim=True)
    deviation = (shares * (levels - mean) ** 2).sum(dim=1, keepdim=True).sqrt()
    return mean.float()[:, None], deviation.float()[:, None]


class Residual(Classifier):
    batch = 128
    channels = 3
    _scale = 1.0

    def data(self, folder: Path | None) -> tuple[Pictures, Pictures]:
        training, held_out = self.pictures(folder)
        mean, deviation = moments(training[0])
        return (
            Pictures(*training, mean, deviation, augment=True),
            Pictures(*held_out, mean, deviation, augment=False),
        )

    def collate(self, samples: Any) -> Any:
        return samples

    def model(self) -> nn.Module:
        # A 1x1 kernel is the same in either memory format, but DDP compares its idle strides too.
        warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
        return ResNet20(self.channels)

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        self._scale = scale
        return torch.optim.SGD(model.parameters(), 0.02 * scale, momentum=0.9, weight_decay=1e-4)

    def rate(self, step: int, steps: int, qualities: Sequence[float]) -> float:
        """Rises from one worker's rate, and never falls below it."""
        if self._scale <= 1:
            return 1.0
        least, warm_up = 1 / self._scale, math.log2(self._scale)
        if step < warm_up * steps:
            return least + (1 - least) * step / (warm_up * steps)
        evaluations = min(self.evaluations, steps)
        since = qualities[int(warm_up) * evaluations :]
        return max(least, 0.5 ** plateaus(since, evaluations, patience=1))


TASKS: dict[str, Maker] = {
    "cifar10-resnet20": lambda light: Residual(
        data_set=CIFAR_10, target=0.7 if light else 0.8, epochs=164, verified=False
    ),
    "fashion-mnist-resnet20": lambda light: Residual(
        data_set=FASHION_MNIST, channels=1, target=0.8 if light else 0.85, epochs=30, evaluations=4
    ),
}
