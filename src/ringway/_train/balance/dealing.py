"""Deal batches under a split that may change, and know which of them the loop has.

A loader with workers takes batches long before the loop gets them, and how long differs from rank
to rank. So a split changes at a step that no rank has dealt yet. With each round, a rank *promises*
not to deal a certain step before it has heard that round's outcome, and a change begins at the
latest step that was promised.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ringway._core.errors import UsageError
from ringway._train.balance import splits
from ringway._train.balance.splits import Part, Split

# Steps that a rank may deal before it hears a round's outcome, so that it seldom waits for that.
_LEEWAY = 2


class Batch(NamedTuple):
    epoch: int
    first: int  # The global batch's place in the epoch's order.
    samples: int  # Of all ranks.
    split: Split
    part: Part


class Dealer:
    """One Sharder's."""

    uneven = 0  # How many batches the loop has taken under an uneven split, from any dealer.

    def __init__(self, rank: int, ranks: int, batch_size: int) -> None:
        self.rank = rank
        self.even = self.split = (batch_size,) * ranks  # For passes that begin from now on.
        self.least = 1
        self.held: Batch | None = None  # The last that the loop has taken.
        self.source: Pass | None = None  # Where that came from.
        # The model whose rounds decide the split, and how to have it hear the last of them.
        self.steered_by: object = None
        self.settle: Callable[[], None] = lambda: None

    @property
    def weight(self) -> float:
        return self.held.part.weight if self.held else 1.0

    def promise(self) -> int:
        """The step of `source` that will not be dealt before `settle`."""
        if self.source is None:
            return 0
        self.source.promised = self.source.dealt + _LEEWAY
        return self.source.promised

    def change(self, split: Split, source: "Pass", step: int) -> None:
        self.split = split
        source.changes.append((step, split))

    def release(self) -> None:
        self.split, self.least = self.even, 1
        self.steered_by, self.settle = None, lambda: None


class Pass:
    """This rank's indices of each global batch, in one pass over the data.

    `loader` is the attributes of the iterator of a loader that has workers.
    """

    def __init__(
        self,
        dealer: Dealer,
        epoch: int,
        batches: Iterator[tuple[int, int]],
        indices: Callable[[int, int], list[int]],
        loader: dict[str, Any] | None,
    ) -> None:
        """`batches` gives places in the epoch's order and counts, and `indices` looks such up."""
        self.dealt = self.taken = 0
        self.sizes: set[int] = set()  # Of those taken.
        self.promised: int | None = None
        self.changes: deque[tuple[int, Split]] = deque()
        self._dealer, self._epoch, self._loader = dealer, epoch, loader
        self._batches, self._indices = batches, indices
        dealer.settle()
        self._split, self._least = dealer.split, dealer.least
        self._fetching: deque[Batch] = deque()

    def __iter__(self) -> "Pass":
        return self

    def __next__(self) -> list[int]:
        """A loader with workers calls this as it hands the loop a batch, even after the end."""
        if self._loader is not None:
            if self._dealer.steered_by and not self._loader["_in_order"]:
                raise UsageError(
                    "Balancing must know which batch the loop has, so the DataLoader needs "
                    "in_order=True."
                )
            while self._fetching and self.taken < self._loader["_rcvd_idx"]:
                self._take()
        first, count = next(self._batches)
        part = splits.part(self._current(), count, self._dealer.rank, self._least)
        self._fetching.append(Batch(self._epoch, first, count, self._split, part))
        self.dealt += 1
        if self._loader is None:
            self._take()
        return self._indices(first + part.offset, part.size)

    def _current(self) -> Split:
        if self.promised is not None and self.dealt >= self.promised:
            self.promised = None
            self._dealer.settle()
        while self.changes and self.changes[0][0] <= self.dealt:
            _, self._split = self.changes.popleft()
        return self._split

    def _take(self) -> None:
        batch = self._fetching.popleft()
        self._dealer.held, self._dealer.source = batch, self
        self.taken += 1
        self.sizes.add(batch.part.size)
        Dealer.uneven += batch.split != self._dealer.even
