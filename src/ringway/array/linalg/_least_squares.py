"""What follows from an SVD. Only that itself is computed on the host."""

from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg._spectral import singular

_UNSET: Any = object()
_INVERTED = Map("invert_above", "T s, T bound", "T z", "z = s > bound ? 1 / s : 0;")


def _for_each(tolerance: Any, values: ndarray) -> ndarray:
    """A number, or one for each matrix, to compare with their singular values."""
    return cp.asarray(tolerance, values.dtype, device=values._context)[..., None]


def _bound(rtol: Any, values: ndarray, a: ndarray) -> ndarray:
    """Singular values up to this are noise."""
    if rtol is None:
        rtol = max(a.shape[-2:]) * np.finfo(values.dtype).eps
    return _for_each(rtol, values) * values[..., :1]


def matrix_rank(
    M: ndarray, tol: Any = None, hermitian: bool = False, *, rtol: Any = None
) -> ndarray:
    """How many singular values exceed `tol`, or else `rtol` times the largest."""
    matrices.require_arrays("matrix_rank", M)
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank takes tol or rtol, not both")
    if M.ndim < 2:
        return cp.any(M).astype(np.int64)
    values = singular("matrix_rank", M, compute_uv=False, hermitian=hermitian)
    return cp.sum(values > (_bound(rtol, values, M) if tol is None else _for_each(tol, values)), -1)


def pinv(a: ndarray, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _UNSET) -> ndarray:
    """The pseudo-inverse, without singular values up to `rcond` or `rtol` times the largest.

    That is 1e-15 unless given. `rtol=None` is the dtype's epsilon times the longer side.
    """
    if rtol is _UNSET:
        rtol = 1e-15 if rcond is None else rcond
    elif rcond is not None:
        raise ValueError("pinv takes rcond or rtol, not both")
    u, values, vh = singular("pinv", a, full_matrices=False, hermitian=hermitian)
    inverted = _INVERTED(values, _bound(rtol, values, a))
    return cp.matmul(matrices.adjoint(vh) * inverted[..., None, :], matrices.adjoint(u))


def lstsq(
    a: ndarray, b: ndarray, rcond: float | None = None
) -> tuple[ndarray, ndarray, ndarray, ndarray]:
    """The shortest `x` that minimizes `|a @ x - b|`, the residuals, the rank and singular values.

    There are residuals only if `a` has full rank and more rows than columns.
    """
    matrices.require_arrays("lstsq", a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise LinAlgError(
            "lstsq needs a matrix, and a vector or matrix with as many rows, "
            f"not the shapes {a.shape} and {b.shape}"
        )
    dtype, (rows, columns) = matrices.working_dtype("lstsq", a, b), a.shape
    a, sides = a.astype(dtype, copy=False), b[:, None] if b.ndim == 1 else b
    sides = sides.astype(dtype, copy=False)
    u, values, vh = singular("lstsq", a, full_matrices=False)
    if rcond is not None and not 0 < rcond < 1:  # LAPACK's rule.
        rcond = float(np.finfo(dtype).eps)
    bound = _bound(rcond, values, a)
    along = cp.matmul(matrices.adjoint(u), sides) * _INVERTED(values, bound)[:, None]
    x, rank = cp.matmul(matrices.adjoint(vh), along), cp.sum(values > bound).astype(np.int32)
    if rows > columns and int(rank) == columns:
        residuals = cp.sum(abs(sides - cp.matmul(a, x)) ** 2, axis=0)
    else:
        residuals = cp.empty_like(values, shape=0)
    return x[:, 0] if b.ndim == 1 else x, residuals, rank, values
