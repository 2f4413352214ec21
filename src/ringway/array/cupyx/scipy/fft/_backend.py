"""What `scipy.fft.set_backend` asks of a backend."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray

DOMAIN = "numpy.scipy.fft"


def convert(dispatchables: Sequence[Any], coerce: bool) -> Any:
    """Take arrays that are on a device. With `coerce`, move the others there."""
    values = []
    for given in dispatchables:
        stays = given.type is not np.ndarray or isinstance(given.value, ndarray)
        if not (stays or (coerce and given.coercible)):
            return NotImplemented
        values.append(given.value if stays else cp.asarray(given.value))
    return values


def call(method: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    ours = getattr(sys.modules[str(__package__)], method.__name__, None)
    return ours(*args, **kwargs) if inspect.isfunction(ours) else NotImplemented
