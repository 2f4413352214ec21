"""What the tasks on text share."""

import math
from collections import Counter
from pathlib import Path

import torch
from torch import Tensor

from ringway._bench.data import PTB, DataSet, locate, read
from ringway._bench.tasks.builtin import BuiltIn

END_OF_LINE, UNKNOWN = "<eos>", "<unk>"


class OnText(BuiltIn):
    data_set: DataSet = PTB
    learning_rate = 0.0
    """For one worker."""
    largest_scale = 16

    def scaled_rate(self, scale: float) -> float:
        return self.learning_rate * math.sqrt(min(scale, self.largest_scale))

    def prepare(self, folder: Path | None) -> Path:
        return locate(self.data_set, folder)

    def lines(self, folder: Path | None) -> list[list[str]]:
        """Of each file, in the data set's order."""
        assert folder is not None
        contents = read(self.data_set, folder)
        self.checksum = contents.checksum
        return [contents.lines(name) for name in contents.files]


class OnCorpus(OnText):
    counts: Tensor
    """Of each word in the training text, once `texts` has been called."""

    def texts(self, folder: Path | None) -> tuple[Tensor, Tensor]:
        """The training text and the validation text, as word numbers."""
        training, held_out = numbered(*self.lines(folder)[:2])
        self.counts = training.bincount()
        return training, held_out


def numbered(training: list[str], held_out: list[str]) -> tuple[Tensor, Tensor]:
    """From the commonest word on. Each line ends in `<eos>`, and a new word becomes `<unk>`."""
    known, new = (
        [word for line in lines for word in (*line.split(), END_OF_LINE)]
        for lines in (training, held_out)
    )
    numbers = {word: number for number, (word, _) in enumerate(Counter(known).most_common())}
    unknown = numbers[UNKNOWN]  # A corpus that lacks it is refused as it is read.
    return (
        torch.tensor([numbers[word] for word in known]),
        torch.tensor([numbers.get(word, unknown) for word in new]),
    )
