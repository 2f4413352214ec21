"""Repeat arrays, or their elements."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ringway import array as cp
from ringway.array._base import layout
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.transfer import arrays_in, asarray
from ringway.array._indexing import selecting
from ringway.array._kernels import copying


def tile(A: Any, reps: Any) -> ndarray:
    """The array, repeated so many times along each axis."""
    a, reps = asarray(A), layout.checked_shape(reps)
    a, reps = a[(None,) * (len(reps) - a.ndim)], (1,) * (a.ndim - len(reps)) + reps
    shape = tuple(n * times for n, times in zip(a.shape, reps, strict=True))
    axes = [
        axis
        for length, step, times in zip(a.shape, a._steps, reps, strict=True)
        for axis in ((times, 0), (length, step))
        if axis[0] != 1
    ]
    return _copied(a, axes, shape)


def _copied(a: ndarray, axes: list[tuple[int, int]], shape: layout.Shape) -> ndarray:
    """A new array of what lies along axes of these lengths and steps, from the start of `a`."""
    source = a._view(tuple(length for length, _ in axes), tuple(step for _, step in axes))
    result = blank(a._context, shape, a.dtype)
    copying.assign(result._view(source.shape, layout.dense_steps(source.shape)), source)
    return result


def repeat(a: Any, repeats: Any, axis: int | None = None) -> ndarray:
    """Each slice along an axis, or each element, so many times in a row."""
    a = asarray(a)
    a, axis = (a.reshape(-1), axis or 0) if axis is None or not a.ndim else (a, axis)
    axis = normalize_axis_index(axis, a.ndim)
    counts: Any = (
        np.asarray(repeats) if next(arrays_in(repeats), None) is None else asarray(repeats)
    )
    if counts.size and counts.dtype.kind not in "biu":
        raise TypeError(f"repeats must be integers, not {counts.dtype}")
    if counts.shape not in ((), (1,), (a.shape[axis],)):
        raise ValueError(
            f"repeats must be 1 or {a.shape[axis]} counts, not of shape {counts.shape}"
        )
    if (least := int(counts.min()) if counts.size > 1 else counts.item() if counts.size else 0) < 0:
        raise ValueError(f"repeats must not be negative, as {least} is")
    if counts.size > 1:
        ends = cp.cumsum(selecting.beside(a, counts), dtype=np.int64)
        total = int(ends[-1] if isinstance(counts, ndarray) else counts.sum())
        return cp.take(a, cp.searchsorted(ends, cp.arange(total, device=a._context), "right"), axis)
    axes = list(zip(a.shape, a._steps, strict=True))
    axes.insert(axis + 1, (int(least), 0))
    return _copied(a, axes, (*a.shape[:axis], a.shape[axis] * least, *a.shape[axis + 1 :]))


def resize(a: Any, new_shape: Any) -> ndarray:
    """A new array of a shape, filled with as many copies of the flattened array as it holds."""
    a, shape = asarray(a).reshape(-1), layout.checked_shape(new_shape)
    if not a.size:
        return cp.zeros(shape, a.dtype, device=a._context)
    result = blank(a._context, shape, a.dtype)
    whole, rest = divmod(math.prod(shape), a.size)
    copying.assign(result._view((whole, a.size), (a.size, 1)), a)
    copying.assign(result._view((rest,), (1,), whole * a.size), a[:rest])
    return result
