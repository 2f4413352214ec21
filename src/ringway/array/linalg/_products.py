"""Powers and chains of matrices, and the standard's stricter forms of the namespace's products."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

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


def multi_dot(arrays: Sequence[ndarray], *, out: ndarray | None = None) -> ndarray:
    """The product of matrices, in the cheapest order. The first and the last may be vectors."""
    matrices.require_arrays("multi_dot", *arrays)
    if len(arrays) < 2:
        raise ValueError(f"multi_dot needs at least two arrays, not {len(arrays)}")
    if len(arrays) == 2:
        return cp.dot(arrays[0], arrays[1], out=out)
    if any(a.ndim != 2 for a in arrays[1:-1]) or not {arrays[0].ndim, arrays[-1].ndim} <= {1, 2}:
        raise LinAlgError(
            "multi_dot needs matrices, with vectors only at the ends, "
            f"not the shapes {[a.shape for a in arrays]}"
        )
    sides = [len(a) for a in arrays] + [arrays[-1].shape[1] if arrays[-1].ndim == 2 else 1]
    if arrays[0].ndim == 1:
        sides[0] = 1

    # For each run of arrays: the fewest multiplications, and where the last product divides it.
    best = {(k, k + 1): (0, k) for k in range(len(arrays))}
    for i, j in sorted(itertools.combinations(range(len(sides)), 2), key=lambda r: r[1] - r[0]):
        if j - i > 1:
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sides[i] * sides[k] * sides[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int, out: ndarray | None = None) -> ndarray:
        k = best[i, j][1]
        return arrays[i] if j - i == 1 else cp.dot(product(i, k), product(k, j), out=out)

    return product(0, len(arrays), out)


def cross(x1: ndarray, x2: ndarray, /, *, axis: int = -1) -> ndarray:
    """The cross products of vectors of three elements."""
    matrices.require_arrays("linalg.cross", x1, x2)
    if (lengths := (x1.shape[axis], x2.shape[axis])) != (3, 3):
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
