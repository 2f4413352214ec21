"""Call a Python function on the parts of an array."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ringway.array._base import layout
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._manipulation.views import expand_dims, moveaxis


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **kwargs: Any
) -> ndarray:
    """Call `func1d` on each lane along `axis`. The axes of its results take that one's place."""
    arr = asarray(arr)
    axis = normalize_axis_index(axis, arr.ndim)
    lanes, result = moveaxis(arr, axis, -1), None
    for index in np.ndindex(lanes.shape[:-1]):
        value = asarray(func1d(lanes[index], *args, **kwargs), device=arr._context)
        if result is None:
            result = blank(arr._context, (*lanes.shape[:-1], *value.shape), value.dtype)
        result[index] = value
    if result is None:
        raise ValueError(f"an array of the shape {arr.shape} has no lanes along axis {axis}")
    added = result.ndim - arr.ndim + 1
    return moveaxis(result, range(-added, 0), range(axis, axis + added))


def apply_over_axes(func: Callable[[ndarray, int], Any], a: Any, axes: Any) -> ndarray:
    """Call `func(a, axis)` for each axis in turn, and put back an axis that it removes."""
    a = asarray(a)
    for axis in layout.integers(axes):
        axis = normalize_axis_index(axis, a.ndim)
        result = func(a, axis)
        if a.ndim - result.ndim not in (0, 1):
            raise ValueError(
                f"func must return {a.ndim} dimensions or one fewer, not {result.ndim}"
            )
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a
