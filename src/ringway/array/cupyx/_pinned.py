"""NumPy arrays for transfers. They are ordinary ones: the driver pins what it needs."""

from typing import Any

import numpy as np

from ringway.array._base import layout
from ringway.array._base.ndarray import ndarray


def empty_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    """A NumPy array whose values are not set."""
    return np.empty(shape, dtype, order)


def zeros_pinned(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    """A NumPy array of zeros."""
    return np.zeros(shape, dtype, order)


def empty_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: None = None, shape: Any = None
) -> Any:
    """A NumPy array like `a`, which may be on a device, whose values are not set."""
    if subok:
        raise TypeError(f"subok must be None or False, not {subok!r}")
    if not isinstance(a, ndarray):
        return np.empty_like(a, dtype, order, False, shape)
    shape = a.shape if shape is None else layout.checked_shape(shape)
    axes = list(layout.axes_in(order, len(shape), a._layout))
    stored = np.empty([shape[axis] for axis in axes], a.dtype if dtype is None else dtype)
    return stored.transpose([axes.index(axis) for axis in range(len(axes))])


def zeros_like_pinned(
    a: Any, dtype: Any = None, order: Any = "K", subok: None = None, shape: Any = None
) -> Any:
    """A NumPy array of zeros like `a`, which may be on a device."""
    made = empty_like_pinned(a, dtype, order, subok, shape)
    made.fill(0)
    return made
