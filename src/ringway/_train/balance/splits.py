"""Cut a global batch into the ranks' parts. A *split* is the number of samples for each rank.

All ranks must reach the same split by themselves, so this uses only arithmetic that every
processor rounds alike.
"""

import heapq
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

Split = tuple[int, ...]

_HALVINGS = 32


class Part(NamedTuple):
    """One rank's samples of a global batch."""

    offset: int
    size: int
    weight: float  # Its mean loss times this, averaged over the ranks, is the global batch's.


def apportion(total: int, costs: Sequence[float], least: int, most: Sequence[int]) -> Split:
    """The split that is done soonest, if a sample takes each rank its cost."""

    def within(time: float) -> list[int]:
        sizes: list[int] = np.clip(time // np.array(costs), least, most).astype(int).tolist()
        return sizes

    early, late = 0.0, total * max(costs)
    for _ in range(_HALVINGS):
        middle = (early + late) / 2
        early, late = (middle, late) if sum(within(middle)) <= total else (early, middle)
    sizes = within(early)
    ends = [((size + 1) * costs[i], i) for i, size in enumerate(sizes) if size < most[i]]
    heapq.heapify(ends)
    for _ in range(total - sum(sizes)):
        _, rank = heapq.heappop(ends)
        sizes[rank] += 1
        if sizes[rank] < most[rank]:
            heapq.heappush(ends, ((sizes[rank] + 1) * costs[rank], rank))
    return tuple(sizes)


def part(split: Split, count: int, rank: int, least: int) -> Part:
    """Of a global batch of `count` samples, which at the end of an epoch is short of the split."""
    ranks = len(split)
    if count < ranks:  # Few models take an empty batch, so the other ranks repeat these.
        return Part(rank % count, 1, ranks / count if rank < count else 0.0)
    if min(split) == max(split):
        begin, end = count * rank // ranks, count * (rank + 1) // ranks
    else:
        if count < sum(split):
            costs = [1 / size for size in split]
            split = apportion(count, costs, min(least, count // ranks, *split), split)
        begin, end = list(accumulate(split, initial=0))[rank : rank + 2]
    return Part(begin, end - begin, (end - begin) * ranks / count)
