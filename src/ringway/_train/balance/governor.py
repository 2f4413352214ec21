"""Decide from the ranks' times when to change the split, and to what.

A rank's time is taken to be in proportion to its samples. With a fixed cost in each step that is
wrong, but on the safe side: a change falls short, never overshoots, and the next goes on from it.
"""

import math
import operator
import statistics
from collections import deque
from collections.abc import Sequence

from ringway._train.balance import splits
from ringway._train.balance.splits import Split
from ringway._train.balance.windows import Windows

WARM_UP = 3  # Rounds, at the start and with each new shape.
# The share of a step that a change must save, and in how many windows it would have done so.
LARGE_GAIN, HASTE = 0.2, 3
SMALL_GAIN, PATIENCE = 0.05, 6
# Each small change doubles the patience, so that a machine whose speed wavers is left alone.
MOST_PATIENCE = 96


class Governor:
    """Given the same times, it makes the same decisions on every rank."""

    def __init__(self, split: Split, least: int, most: Sequence[int]) -> None:
        self.split = split
        self._least, self._most = least, most
        self._patience = PATIENCE
        self._windows = Windows(WARM_UP)
        self._costs: deque[list[float]] = deque(maxlen=MOST_PATIENCE)  # A sample's, by window.

    def observe(self, times: Sequence[float]) -> bool:
        """Take each rank's seconds in a round under `split`, and say whether that has changed."""
        if (window := self._windows.add(times)) is None:
            return False
        medians = window[:, window.shape[1] // 2].tolist()
        self._costs.append(list(map(operator.truediv, medians, self.split)))
        if better := self._better(HASTE, LARGE_GAIN):
            self._patience = PATIENCE
        elif better := self._better(self._patience, SMALL_GAIN):
            self._patience = min(2 * self._patience, MOST_PATIENCE)
        else:
            return False
        self.split, self._windows = better, Windows(WARM_UP)
        self._costs.clear()
        return True

    def _better(self, count: int, gain: float) -> Split | None:
        """A split that would have gained so much in three quarters of the last `count` windows."""
        recent = list(self._costs)[-count:]
        if len(recent) < count:
            return None
        typical = [statistics.median(costs) for costs in zip(*recent, strict=True)]
        ideal = sum(self.split) / math.fsum(1 / cost for cost in typical)
        if ideal > (1 - gain) * _step(self.split, typical):
            return None
        split = splits.apportion(sum(self.split), typical, self._least, self._most)
        wins = sum(_step(split, each) <= (1 - gain) * _step(self.split, each) for each in recent)
        return split if 4 * wins >= 3 * count else None


def _step(split: Split, costs: Sequence[float]) -> float:
    return max(size * cost for size, cost in zip(split, costs, strict=True))
