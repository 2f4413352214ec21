"""Decide from the ranks' times whether one of them keeps the others waiting, step after step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ringway._train.balance.windows import Windows

WARM_UP = 5  # Rounds.
# A rank lags if it takes this many times as long as a step would with the work split by speed. Of
# two ranks, that is one that takes 1.5 times as long as the other.
LAG = 1.25
# It must lag in so many windows on end, and until that has cost the fastest rank so many seconds.
WINDOWS = 5
SECONDS = 2.0


class Straggler(NamedTuple):
    rank: int
    seconds: float  # In a round.
    fastest: float  # The fastest rank's, in the same rounds.


class Lookout:
    def __init__(self, ranks: int) -> None:
        self._windows = Windows(WARM_UP)
        # For each rank since it began to lag: windows, rounds, its seconds, and the fastest's.
        self._streaks = np.zeros((4, ranks))

    def observe(self, times: Sequence[float]) -> Straggler | None:
        """Take each rank's seconds in a round."""
        if (window := self._windows.add(times)) is None:
            return None
        # A quick round of each rank's, since evaluating or saving only ever makes one longer.
        count = window.shape[1]
        quick = window[:, count // 4]
        windows, rounds, own, fastest = self._streaks
        windows += 1
        rounds += count
        own += count * quick
        fastest += count * quick.min()
        self._streaks *= quick * np.mean(1 / quick) >= LAG
        lost = (own - fastest) * (windows >= WINDOWS)
        rank = int(lost.argmax())
        if lost[rank] < SECONDS:
            return None
        return Straggler(rank, own[rank] / rounds[rank], fastest[rank] / rounds[rank])
