"""LSTM language models. Words are [time, stream], and logits [time, stream, word]."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, linear

State = list[tuple[Tensor, Tensor]]
"""The hidden and cell values of each `nn.LSTM`."""


class Reading(NamedTuple):
    logits: Tensor
    state: State
    """After the last word, and detached."""
    penalty: Tensor | float = 0.0
    """For the loss."""


class SmallLstm(nn.Module):
    """One layer between two layer norms, with a tied embedding.

    Its first guess is the words' frequencies, which spares it a good part of an epoch.
    """

    def __init__(self, counts: Tensor, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(len(counts), width)
        nn.init.normal_(self.embedding.weight, std=0.03)
        self.before = nn.LayerNorm(width)
        self.lstm = nn.LSTM(width, width)
        self.after = nn.LayerNorm(width)
        self.bias = nn.Parameter((counts / counts.sum()).log())

    def forward(self, words: Tensor, state: State | None) -> Reading:
        outputs, (hidden, cell) = self.lstm(self.before(self.embedding(words)), state and state[0])
        logits = linear(self.after(outputs), self.embedding.weight, self.bias)
        return Reading(logits, [(hidden.detach(), cell.detach())])


class MediumLstm(nn.Module):
    """Two layers, with dropout on every connection but the recurrent ones."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(words, width)
        self.drop = nn.Dropout(0.5)
        self.lstm = nn.LSTM(width, width, num_layers=2, dropout=self.drop.p)
        self.decoder = nn.Linear(width, words)
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -0.05, 0.05)

    def forward(self, words: Tensor, state: State | None) -> Reading:
        outputs, (hidden, cell) = self.lstm(self.drop(self.embedding(words)), state and state[0])
        return Reading(self.decoder(self.drop(outputs)), [(hidden.detach(), cell.detach())])


class AwdLstm(nn.Module):
    """The weight-dropped LSTM of Merity, Keskar and Socher, with a tied embedding."""

    _DROP_WORDS, _DROP_WEIGHTS = 0.1, 0.5
    _DROP_INPUT, _DROP_BETWEEN, _DROP_OUTPUT = 0.65, 0.2, 0.4
    _ACTIVATION_PENALTY, _CHANGE_PENALTY = 2.0, 1.0

    def __init__(self, words: int, widths: Sequence[int]) -> None:
        """`widths` are those of each layer's output. The last is also the embedding's."""
        super().__init__()
        self.embedding = nn.Parameter(torch.empty(words, widths[-1]).uniform_(-0.1, 0.1))
        self.layers = nn.ModuleList(map(nn.LSTM, [widths[-1], *widths], widths))
        self.bias = nn.Parameter(torch.zeros(words))

    def forward(self, words: Tensor, state: State | None) -> Reading:
        kept = dropout(self.bias.new_ones(len(self.bias), 1), self._DROP_WORDS, self.training)
        values = nn.functional.embedding(words, self.embedding) * kept[words]
        after = []
        for number, layer in enumerate(self.layers):
            values = self._drop(values, self._DROP_BETWEEN if number else self._DROP_INPUT)
            values, hidden, cell = self._recur(layer, values, state[number] if state else None)
            after.append((hidden.detach(), cell.detach()))
        dropped = self._drop(values, self._DROP_OUTPUT)
        penalty = self._ACTIVATION_PENALTY * dropped.square().mean()
        penalty = penalty + self._CHANGE_PENALTY * (values[1:] - values[:-1]).square().mean()
        return Reading(linear(dropped, self.embedding, self.bias), after, penalty)

    def _drop(self, values: Tensor, share: float) -> Tensor:
        """The same units at every time."""
        return values * dropout(values.new_ones(values.shape[1:]), share, self.training)

    def _recur(
        self, layer: nn.Module, values: Tensor, state: tuple[Tensor, Tensor] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """By the operator that `nn.LSTM` calls, since the module takes no other weights."""
        weights: list[Tensor] = list(layer.parameters())
        weights[1] = recurrent = dropout(weights[1], self._DROP_WEIGHTS, self.training)
        zeros = values.new_zeros(1, values.shape[1], recurrent.shape[1])
        return torch.lstm(
            values,
            state or (zeros, zeros),
            weights,
            has_biases=True,
            num_layers=1,
            dropout=0.0,
            train=self.training,
            bidirectional=False,
            batch_first=False,
        )
