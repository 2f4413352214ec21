"""Figures from rounds in which each contender took a turn, with how far they can be trusted."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from ringway._bench.records import Estimate

Rounds = NDArray[np.float64]  # The rounds are along the last axis.

_RESAMPLES = 2000


def typical(rounds: Rounds) -> Rounds:
    """The mean of the middle fifth: a median that moves smoothly.

    A shared machine jumps between speeds, and a pair of turns that straddles a jump is far off.
    """
    count = rounds.shape[-1]
    cut = 2 * (count - 1) // 5
    return np.asarray(np.sort(rounds)[..., cut : count - cut].mean(axis=-1))


def overhead(steps: Sequence[float], floor: Sequence[float]) -> Estimate:
    return _estimate(lambda its, least: typical(its - least), steps, floor)


def removed(
    steps: Sequence[float], floor: Sequence[float], flat: Sequence[float]
) -> Estimate | None:
    """The share of `flat`'s overhead that is gone. None if that overhead is lost in the noise."""
    whole = overhead(flat, floor)
    if whole.value <= whole.margin:
        return None
    return _estimate(
        lambda its, least, most: 1 - typical(its - least) / typical(most - least),
        steps,
        floor,
        flat,
    )


def ratio(steps: Sequence[float], others: Sequence[float]) -> Estimate:
    return _estimate(lambda its, theirs: np.exp(typical(np.log(its / theirs))), steps, others)


def _estimate(figure: Callable[..., Rounds], *series: Sequence[float]) -> Estimate:
    """Whole rounds are drawn anew, so turns that shared the machine's mood stay together."""
    table = np.array(series)
    count = table.shape[1]
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    error = float(figure(*table[:, draws]).std()) * math.sqrt(count / (count - 1))
    return Estimate(value=float(figure(*table)), margin=error * _student(count - 1))


def _student(freedom: int) -> float:
    """The 97.5th percentile of Student's t, to within 3%. It keeps a short run from boasting."""
    return 1.96 + 2.37 / freedom + 3.2 / freedom**2 + 5.2 / freedom**4
