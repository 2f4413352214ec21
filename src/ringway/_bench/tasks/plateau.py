"""MLBench's rule for lowering a learning rate, applied to the held-out accuracy."""

import math
from collections.abc import Sequence

GAIN = 0.005  # The least that counts.


def plateaus(qualities: Sequence[float], evaluations: int, patience: int) -> int:
    """How often more than `patience` epochs in a row have ended without a gain on the best."""
    best, idle, count = -math.inf, 0, 0
    for quality in qualities[evaluations - 1 :: evaluations]:
        best, idle = (quality, 0) if quality > best + GAIN else (best, idle + 1)
        if idle > patience:
            idle, count = 0, count + 1
    return count
