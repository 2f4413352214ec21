"""Diagonal and triangular matrices."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway import array as cp
from ringway.array._base import layout
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.filled import ones, zeros
from ringway.array._creation.ranges import arange
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying
from ringway.array._kernels.map import Map

_BAND = Map(
    "band",
    "T x, int64 diagonal, int64 low, int64 high",
    "T z",
    "z = low <= diagonal && diagonal <= high ? x : zero<T>();",
)


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> ndarray:
    """A view of a diagonal of two axes, which becomes the last axis."""
    a, offset = asarray(a), operator.index(offset)
    if a.ndim < 2:
        raise ValueError(f"a diagonal needs at least 2 dimensions, not {a.ndim}")
    down, right = normalize_axis_tuple((axis1, axis2), a.ndim)
    row, column = max(0, -offset), max(0, offset)
    length = max(0, min(a.shape[down] - row, a.shape[right] - column))
    others = [axis for axis in range(a.ndim) if axis not in (down, right)]
    return a._view(
        (*(a.shape[axis] for axis in others), length),
        (*(a._steps[axis] for axis in others), a._steps[down] + a._steps[right]),
        row * a._steps[down] + column * a._steps[right] if length else 0,
    )


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
) -> ndarray:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    result = zeros((N, N if M is None else M), dtype, order, device=device)
    copying.assign(diagonal(result, k), 1)
    return result


def identity(n: int, dtype: Any = None) -> ndarray:
    """The identity matrix."""
    return eye(n, dtype=dtype)


def diag(v: Any, k: int = 0) -> ndarray:
    """A copy of diagonal `k` of a matrix, or a matrix with a vector on that diagonal."""
    v, k = asarray(v), operator.index(k)
    if v.ndim not in (1, 2):
        raise ValueError(f"diag needs 1 or 2 dimensions, not {v.ndim}")
    if v.ndim == 2:
        return diagonal(v, k).copy()
    result = zeros((len(v) + abs(k),) * 2, v.dtype, device=v._context)
    copying.assign(diagonal(result, k), v)
    return result


def diagflat(v: Any, k: int = 0) -> ndarray:
    """A matrix with the flattened array on diagonal `k`."""
    return diag(asarray(v).reshape(-1), k)


def _band(m: ndarray, low: int | None, high: int | None) -> ndarray:
    if not m.ndim:
        raise ValueError("a triangle needs at least 1 dimension, not 0")
    shape = m.shape if m.ndim > 1 else m.shape * 2
    result, (rows, columns) = blank(m._context, shape, m.dtype), shape[-2:]
    if result.size:
        # One row of numbers, read backwards down the rows, gives each element's diagonal.
        numbers = arange(1 - rows, columns, device=m._context)
        diagonals = numbers._view((rows, columns), (-1, 1), rows - 1)
        low = -rows if low is None else min(max(operator.index(low), -rows), columns)
        high = columns if high is None else min(max(operator.index(high), -rows), columns)
        _BAND(copying.as_bits(m), diagonals, low, high, copying.as_bits(result))
    return result


def tril(m: Any, k: int = 0) -> ndarray:
    """A copy of each matrix, with zeros above diagonal `k`."""
    return _band(asarray(m), None, k)


def triu(m: Any, k: int = 0) -> ndarray:
    """A copy of each matrix, with zeros below diagonal `k`."""
    return _band(asarray(m), k, None)


def tri(N: int, M: int | None = None, k: int = 0, dtype: Any = None) -> ndarray:
    """A matrix with ones on and below diagonal `k`, and zeros above."""
    return tril(ones((), dtype)._view(layout.checked_shape((N, N if M is None else M)), (0, 0)), k)


def vander(x: Any, N: int | None = None, increasing: bool = False) -> ndarray:
    """A matrix whose columns are the first `N` powers of a vector."""
    x = asarray(x)
    if x.ndim != 1:
        raise ValueError(f"vander needs 1 dimension, not {x.ndim}")
    dtype = x._context.implied(np.promote_types(x.dtype, int))
    factors = ones((len(x), len(x) if N is None else N), dtype, device=x._context)
    factors[:, 1:] = x[:, None]
    powers = cp.cumprod(factors, axis=1)
    return powers if increasing else powers[:, ::-1].copy()
