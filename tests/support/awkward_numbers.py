"""Values that trip up comparisons."""

import numpy as np

from support.arrays import on_device, sample


def awkward(shape, dtype="float32", seed=0):
    """Seeded values with many ties: the dtype's extremes, and zeros and NaNs of both signs."""
    random, dtype = np.random.default_rng(seed), on_device(dtype)
    values = sample(shape, dtype, seed)
    if dtype.kind == "c":
        values.real, values.imag = (awkward(shape, values.real.dtype, seed + k) for k in (1, 2))
    elif dtype.kind != "b":
        limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
        special = [0, 1, limits.min, limits.max]
        if dtype.kind == "f":
            special += [-0.0, np.nan, -np.nan, np.inf, -np.inf]
        chosen = random.choice(np.array(special, dtype), shape)
        values = np.where(random.random(shape) < 0.5, chosen, values)
    return values
