"""Word vectors, learnt by predicting the word at the centre of a window from those around it.

Both ways to spare the softmax ask a few questions of yes or no about a word. A question is a row of
output weights, and its answer is +1, −1, or 0 for a question that only pads.
"""

import heapq
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torch.utils.data import TensorDataset

from ringway._bench.tasks.builtin import Maker
from ringway._bench.tasks.corpora import OnCorpus

WINDOW = 5  # Words on each side.
CHOICES = 10  # Held-out windows in a group.
_WIDTH, _NEGATIVES = 100, 5
_NOISE_POWER, _NOISE_TABLE = 0.75, 2**20


class Vectors(nn.Module):
    def __init__(self, words: int) -> None:
        super().__init__()
        self.inputs, self.outputs = nn.Embedding(words, _WIDTH), nn.Embedding(words, _WIDTH)
        nn.init.uniform_(self.inputs.weight, -1 / _WIDTH, 1 / _WIDTH)
        nn.init.zeros_(self.outputs.weight)

    def forward(self, contexts: Tensor, questions: Tensor) -> Tensor:
        """Log odds of yes, as [sample, context, question]. A context is the mean of its words."""
        odds: Tensor = self.outputs(questions) @ self.inputs(contexts).mean(dim=2).transpose(1, 2)
        return odds.transpose(1, 2)


class Objective(Protocol):
    def ask(self, words: Tensor) -> tuple[Tensor, Tensor]:
        """The questions and the answers that train on each word, as [word, question]."""

    def likelihood(self, model: nn.Module, contexts: Tensor, words: Tensor) -> Tensor:
        """Log p(word | context) as [sample, context, word], give or take a term of the context."""


class NegativeSampling:
    """Is this the word? Once for the word, and once for each of a few that are drawn as noise."""

    def __init__(self, counts: Tensor, device: torch.device) -> None:
        weights = counts.double() ** _NOISE_POWER
        shares = weights / weights.sum()
        points = (torch.arange(_NOISE_TABLE, dtype=torch.float64) + 0.5) / _NOISE_TABLE
        self._noise = torch.searchsorted(shares.cumsum(0), points).to(device)
        self._log_shares = shares.log().float().to(device)
        self._answers = torch.tensor([1.0] + [-1.0] * _NEGATIVES).to(device)

    def ask(self, words: Tensor) -> tuple[Tensor, Tensor]:
        drawn = torch.randint(_NOISE_TABLE, (len(words), _NEGATIVES), device=words.device)
        questions = torch.cat([words[:, None], self._noise[drawn]], dim=1)
        return questions, self._answers.expand_as(questions)

    def likelihood(self, model: nn.Module, contexts: Tensor, words: Tensor) -> Tensor:
        against_noise: Tensor = model(contexts, words)
        return against_noise + self._log_shares[words][:, None]


class HierarchicalSoftmax:
    """Left or right? At each fork on the way to the word, in a Huffman tree."""

    def __init__(self, counts: Tensor, device: torch.device) -> None:
        self._forks, self._turns = (each.to(device) for each in huffman(counts.tolist()))

    def ask(self, words: Tensor) -> tuple[Tensor, Tensor]:
        return self._forks[words], self._turns[words]

    def likelihood(self, model: nn.Module, contexts: Tensor, words: Tensor) -> Tensor:
        forks, turns = self.ask(words)
        odds = model(contexts, forks.flatten(1)).unflatten(2, forks.shape[1:])
        return _agreement(odds, turns[:, None])


def huffman(counts: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The forks above each word and the turns taken there, as [word, depth], padded with 0."""
    paths: list[list[tuple[int, int]]] = [[] for _ in counts]
    trees = [(count, [word]) for word, count in enumerate(counts)]
    heapq.heapify(trees)
    for fork in range(len(counts) - 1):
        left, right = heapq.heappop(trees), heapq.heappop(trees)
        for turn, (_, words) in ((1, left), (-1, right)):
            for word in words:
                paths[word].append((fork, turn))
        heapq.heappush(trees, (left[0] + right[0], left[1] + right[1]))
    depth = max(1, *map(len, paths))
    padded = torch.tensor([path + [(0, 0)] * (depth - len(path)) for path in paths])
    return padded[..., 0].contiguous(), padded[..., 1].float()


def _agreement(odds: Tensor, answers: Tensor) -> Tensor:
    """The log of the chance that all the questions, in the last dimension, get these answers."""
    return (logsigmoid(odds * answers) * answers.abs()).sum(dim=-1)


class Word2Vec(OnCorpus):
    """Each held-out window must pick its own centre from those of its group.

    All windows of a group choose among the same ten. So a model that ignores the context, as word
    frequencies do, makes the same choice ten times and is right exactly once.
    """

    metric = "accuracy"
    batch = 1000
    learning_rate = 7e-3
    evaluations = 2
    cbow = False
    """Whether the words around predict together, or else each alone as in skip-gram."""
    hierarchical = False

    def data(self, folder: Path | None) -> tuple[TensorDataset, TensorDataset]:
        training, held_out = (_windows(text) for text in self.texts(folder))
        kind = HierarchicalSoftmax if self.hierarchical else NegativeSampling
        self.objective: Objective = kind(self.counts, self.device)
        self._log_counts = self.counts.float().log().to(self.device)
        groups = len(held_out) // CHOICES
        # A group's windows lie far apart, so that none holds the centre of another.
        grouped = held_out[: groups * CHOICES].unflatten(0, (CHOICES, groups)).transpose(0, 1)
        return TensorDataset(training), TensorDataset(grouped)

    def model(self) -> nn.Module:
        return Vectors(len(self.counts))

    def optimizer(self, model: nn.Module, scale: float) -> torch.optim.Optimizer:
        return torch.optim.Adam(model.parameters(), self.scaled_rate(scale), fused=True)

    def loss(self, model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        centres, around = _split(batch[0])
        questions, answers = self.objective.ask(centres)
        odds = model(around[:, None] if self.cbow else around[..., None], questions)
        return -_agreement(odds, answers[:, None]).mean()

    def score(self, model: nn.Module, batch: Sequence[Tensor]) -> Tensor:
        centres, around = _split(batch[0])
        # The choices are drawn by frequency, so Bayes' rule takes the frequency out.
        fits = self.objective.likelihood(model, around, centres)
        fits = (fits - self._log_counts[centres][:, None]).cpu()
        right = fits.argmax(dim=2) == torch.arange(CHOICES)
        return right.float().masked_fill(~fits.isfinite().all(dim=2), math.nan)


def _windows(text: Tensor) -> Tensor:
    """One around each word, of the text as a ring."""
    return text[torch.arange(-WINDOW, len(text) + WINDOW) % len(text)].unfold(0, 2 * WINDOW + 1, 1)


def _split(windows: Tensor) -> tuple[Tensor, Tensor]:
    around = torch.cat([windows[..., :WINDOW], windows[..., WINDOW + 1 :]], dim=-1)
    return windows[..., WINDOW], around


def _maker(light_target: float, target: float, **recipe: bool) -> Maker:
    return lambda light: Word2Vec(target=light_target if light else target, epochs=20, **recipe)


TASKS: dict[str, Maker] = {
    "word2vec": _maker(0.32, 0.355),
    "word2vec-cbow": _maker(0.42, 0.455, cbow=True),
    "word2vec-hs": _maker(0.345, 0.37, hierarchical=True),
    "word2vec-cbow-hs": _maker(0.38, 0.42, cbow=True, hierarchical=True),
}
