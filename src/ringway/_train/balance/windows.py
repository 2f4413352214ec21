"""Gather the ranks' times into windows, each long enough to say how fast a rank is."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

ROUNDS = 5
SECONDS = 0.2  # Or one hiccup would fill several windows of quick steps.


class Windows:
    def __init__(self, warm_up: int) -> None:
        """The first `warm_up` rounds are left out."""
        self._warm_up = warm_up
        self._rounds: list[Sequence[float]] = []
        self._seconds = 0.0

    def add(self, times: Sequence[float]) -> NDArray[np.float64] | None:
        """Take each rank's seconds in a round. A full window has them sorted, a row a rank."""
        if self._warm_up:
            self._warm_up -= 1
            return None
        self._rounds.append(times)
        self._seconds += max(times)
        if len(self._rounds) < ROUNDS or self._seconds < SECONDS:
            return None
        window, self._rounds, self._seconds = self._rounds, [], 0.0
        return np.sort(np.array(window).T)
