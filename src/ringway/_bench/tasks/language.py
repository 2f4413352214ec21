"""Language modelling: predict each next word, and score by perplexity."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.optim.swa_utils import AveragedModel

from ringway._bench.data import PTB, WIKITEXT_2
from ringway._bench.task import stream
from ringway._bench.tasks.builtin import Maker
from ringway._bench.tasks.corpora import OnCorpus
from ringway._bench.tasks.lstms import AwdLstm, MediumLstm, SmallLstm, State

# The held-out text is cut into passages, the same for any number of workers. Before a passage, the
# model reads the words that lead up to it, for its state alone.
_PASSAGE, _LEAD = 700, 70
_UNSCORED = -100


class Streams:
    """An epoch's batches, as [time, stream]. Each begins with the last word of the one before."""

    def __init__(self, text: Tensor, starts: Tensor, unroll: int, steps: int) -> None:
        self._text, self._unroll, self._steps = text, unroll, steps
        self._places = starts + torch.arange(unroll + 1)[:, None]

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[Tensor]:
        for step in range(self._steps):
            yield self._text[(self._places + step * self._unroll) % len(self._text)]


class LanguageModel(OnCorpus):
    """`batch` counts streams of text. The state of each passes from one step to the next."""

    metric = "perplexity"
    higher_is_better = False
    batch = 20
    unroll = 35
    """Words of a stream in a step."""
    _state: State | None = None

    def data(self, folder: Path | None) -> tuple[Tensor, list[tuple[Tensor, Tensor]]]:
        training, held_out = self.texts(folder)
        return training, passages(held_out)

    def batches(self, training: Tensor, epoch: int) -> Streams:
        """The text is a ring, which each epoch cuts at other places."""
        self._state = None
        steps = math.ceil(len(training) / (self.workers * self.batch * self.unroll))
        streams = torch.arange(self.batch) + self.rank * self.batch
        starts = stream(self.seed, epoch) + streams * steps * self.unroll
        return Streams(training, starts, self.unroll, steps)

    def loss(self, model: nn.Module, batch: Tensor) -> Tensor:
        logits, self._state, penalty = model(batch[:-1], self._state)
        loss: Tensor = cross_entropy(logits.flatten(0, 1), batch[1:].flatten()) + penalty
        return loss

    def score(self, model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        words, following = (each.t().contiguous() for each in batch)
        losses, state = [], None
        for some, wanted in zip(*(t.split(self.unroll) for t in (words, following)), strict=True):
            logits, state, _ = model(some, state)
            losses.append(cross_entropy(logits.flatten(0, 1), wanted.flatten(), reduction="none"))
        return torch.cat(losses).cpu()[following.flatten().cpu() != _UNSCORED]

    def evaluate(self, model: nn.Module, held_out: Any) -> float:
        mean = torch.tensor(super().evaluate(model, held_out), dtype=torch.float64)
        return float(mean.exp())  # Infinite where `math.exp` would raise.


def passages(text: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Words, and those that follow. The text is a ring, so even its first word is predicted."""
    offsets = torch.arange(-_LEAD, _PASSAGE)
    places = torch.arange(0, len(text), _PASSAGE)[:, None] + offsets
    unscored = (offsets < 0) | (places >= len(text))
    following = text[places % len(text)].masked_fill(unscored, _UNSCORED)
    return list(zip(text[(places - 1) % len(text)], following, strict=True))


class Small(LanguageModel):
    """Under Adam, at a rate that rises briefly and falls to a tenth within two epochs."""

    width = 128
    learning_rate = 3e-3
    unroll = 20
    clip = 1.0
    evaluations = 4

    def model(self) -> nn.Module:
        return SmallLstm(self.counts, self.width)

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        rate = self.scaled_rate(scale)
        return torch.optim.Adam(model.parameters(), rate, fused=True)

    def rate(self, step: int, steps: int, qualities: Sequence[float]) -> float:
        epochs = (step + 1) / steps
        return min(epochs / 0.02, max(1 - epochs / 2, 0.1))


class UnderSgd(LanguageModel):
    """Over the first epoch, the rate rises from that of one worker to the scaled one."""

    decay = 0.0
    _first_share = 1.0

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        rate = self.scaled_rate(scale)
        self._first_share = min(self.learning_rate / rate, 1.0)
        return torch.optim.SGD(model.parameters(), rate, weight_decay=self.decay)

    def rate(self, step: int, steps: int, qualities: Sequence[float]) -> float:
        return self._first_share + (1 - self._first_share) * min(step / steps, 1.0)


class Medium(UnderSgd):
    """That of Zaremba, Sutskever and Vinyals."""

    # Their rate of 1 and their clip of 5 are for a loss that is summed over time.
    learning_rate = 1.0 * LanguageModel.unroll
    clip = 5 / LanguageModel.unroll
    largest_scale = 4
    width = 650

    def model(self) -> nn.Module:
        return MediumLstm(len(self.counts), self.width)

    def rate(self, step: int, steps: int, qualities: Sequence[float]) -> float:
        return super().rate(step, steps, qualities) / 1.2 ** max(step // steps - 5, 0)


class WeightDropped(UnderSgd):
    """Once the perplexity stalls, the mean of the weights from then on is what is scored."""

    learning_rate = 15.0
    decay = 1.2e-6
    clip = 0.25
    unroll = 70
    widths: tuple[int, ...] = (1150, 1150, 400)
    patience = 5
    """Evaluations."""
    _mean: AveragedModel | None = None

    def model(self) -> nn.Module:
        self._model, self._mean = AwdLstm(len(self.counts), self.widths), None
        self._perplexities: list[float] = []
        return self._model

    def loss(self, model: nn.Module, batch: Tensor) -> Tensor:
        loss = super().loss(model, batch)
        if self._mean is not None:  # After the forward pass, which may overlap the last update.
            self._mean.update_parameters(self._model)
        return loss

    def evaluate(self, model: nn.Module, held_out: Any) -> float:
        if self._mean is not None:
            return super().evaluate(self._mean, held_out)
        perplexity = super().evaluate(model, held_out)
        if perplexity > min(self._perplexities[: -self.patience], default=math.inf):
            self._mean = AveragedModel(model)  # A copy, which so stays in eval mode.
        self._perplexities.append(perplexity)
        return perplexity


TASKS: dict[str, Maker] = {
    "ptb-lstm": lambda light: (
        Small(data_set=PTB, target=150, epochs=4)
        if light
        else Medium(data_set=PTB, target=90, epochs=39, verified=False)
    ),
    "wikitext2-lstm": lambda light: (
        Small(data_set=WIKITEXT_2, width=64, target=250, epochs=2, verified=False)
        if light
        else WeightDropped(data_set=WIKITEXT_2, target=70, epochs=750, verified=False)
    ),
}
