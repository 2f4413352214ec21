"""Powers of matrices, and the standard's stricter forms of the namespace's products."""

import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array.linalg import _lu
from ringway.array.linalg import _matrices as matrices


def matrix_power(M: ndarray, n: int) -> ndarray:
    """Each matrix to an integer power, by repeated squaring."""
    matrices.require_matrices("matrix_power", M, square=True)
    try:
        n = operator.index(n)
    except TypeError:
        raise TypeError(f"matrix_power needs an integer exponent, not {n!r}") from None
    if n == 0:
        return matrices.identities(M._context, M.shape, M.dtype)
    result = base = _lu.inverse("matrix_power", M) if n < 0 else M
    for bit in f"{abs(n):b}"[1:]:
        result = cp.matmul(result, result)
        if bit == "1":
            result = cp.matmul(result, base)
    return M.copy() if result is M else result


def cross(x1: ndarray, x2: ndarray, /, *, axis: int = -1) -> ndarray:
    """The cross products of vectors of three elements."""
    matrices.require_arrays("linalg.cross", x1, x2)
    lengths = tuple(x.shape[normalize_axis_index(axis, x.ndim)] for x in (x1, x2))
    if lengths != (3, 3):
        raise ValueError(f"linalg.cross needs vectors of 3 elements, not of {lengths}")
    return cp.cross(x1, x2, axis=axis)


def outer(x1: ndarray, x2: ndarray, /) -> ndarray:
    """The outer product of two vectors."""
    matrices.require_arrays("linalg.outer", x1, x2)
    if (x1.ndim, x2.ndim) != (1, 1):
        raise ValueError(f"linalg.outer needs vectors, not the shapes {x1.shape} and {x2.shape}")
    return cp.outer(x1, x2)


def diagonal(x: ndarray, /, *, offset: int = 0) -> ndarray:
    """A diagonal of each matrix in the last two axes."""
    return cp.diagonal(x, offset, -2, -1)


def trace(x: ndarray, /, *, offset: int = 0, dtype: Any = None) -> ndarray:
    """The sum of a diagonal of each matrix in the last two axes."""
    return cp.trace(x, offset, -2, -1, dtype)
