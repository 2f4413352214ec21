"""SciPy's interface to the kernels of `linalg`. The `overwrite_` options only permit, as there."""

import warnings
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import ndarray
from ringway.array.linalg import _lu
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg._triangular import solve_in_place


def _dtype(name: str, check_finite: bool, *arrays: ndarray) -> DType:
    matrices.require_arrays(name, *arrays)
    if check_finite and not all(cp.isfinite(a).all() for a in arrays):
        raise ValueError(f"{name} was given an array that contains infs or NaNs")
    return arrays[0]._context.implied(np.result_type(np.float32, *(a.dtype for a in arrays)))


def _factors(name: str, a: ndarray, check_finite: bool) -> _lu.Factors:
    dtype = _dtype(name, check_finite, a)
    if a.ndim != 2:
        raise ValueError(f"{name} needs one matrix, not the shape {a.shape}")
    return _lu.Factors(matrices.in_columns(a, dtype))


def _system(
    name: str, a: ndarray, b: ndarray, trans: Any, check_finite: bool
) -> tuple[ndarray, ndarray, bool]:
    """As stacks of one dtype, with `trans` applied, and whether that has transposed `a`."""
    dtype = _dtype(name, check_finite, a, b)
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"{name}'s trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    sides = b[..., None] if b.ndim < a.ndim else b
    if a.ndim < 2 or a.shape[-1] != a.shape[-2] or sides.shape[:-1] != a.shape[:-1]:
        raise ValueError(
            f"{name} needs square matrices, each with a vector or a matrix of as many rows, "
            f"not the shapes {a.shape} and {b.shape}"
        )
    a, turned = a.astype(dtype, copy=False), trans not in (0, "N")
    if turned:
        a = matrices.adjoint(a) if trans in (2, "C") else matrices.transposed(a)
    return matrices.stacked(a), matrices.stacked(sides.astype(dtype, order="C")), turned


def lu_factor(
    a: ndarray, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[ndarray, ndarray]:
    """L and U in one matrix, and for each row the row that it was exchanged with."""
    factors = _factors("lu_factor", a, check_finite)
    if factors.failures.read() is not None:
        warnings.warn("Singular matrix: lu_factor met a pivot of zero", RuntimeWarning, 2)
    return factors.stack[0], factors.pivots[0]


def lu(
    a: ndarray, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[ndarray, ...]:
    """`P`, `L` and `U` such that `a == P @ L @ U`, or with `permute_l`, `P @ L` and `U`."""
    factors = _factors("lu", a, check_finite)
    both, rows, steps = factors.stack[0], len(a), min(a.shape)
    lower = cp.tril(both[:, :steps], -1) + matrices.identities(
        a._context, (rows, steps), both.dtype
    )
    upper, origins = cp.triu(both[:steps]), _lu.origins(factors.pivots[0], rows)
    if permute_l:
        lower[origins] = lower
        return lower, upper
    permutation = cp.arange(rows, device=a._context)[:, None] == origins
    return permutation.astype(both.real.dtype), lower, upper


def lu_solve(
    lu_and_piv: tuple[ndarray, ndarray],
    b: ndarray,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> ndarray:
    """Solve with what `lu_factor` gave. `trans` is 1 for the transpose, and 2 for the adjoint."""
    both, pivots = lu_and_piv
    matrices.require_arrays("lu_solve", both, pivots)
    if both.ndim != 2 or pivots.shape != both.shape[:1] or pivots.dtype.kind not in "iu":
        raise ValueError(
            "lu_solve needs one matrix and an integer for each row, "
            f"not the shape {both.shape} and {pivots.dtype} of {pivots.shape}"
        )
    both, x, turned = _system("lu_solve", both, b, trans, check_finite)
    origins = _lu.origins(pivots.astype(np.int32, order="C", copy=False), len(pivots))
    if not turned:
        x = x[:, origins]
    solve_in_place(both, x, lower=True, unit=not turned)
    solve_in_place(both, x, lower=False, unit=turned)
    if turned:
        x[:, origins] = x
    return x.reshape(b.shape)


def solve_triangular(
    a: ndarray,
    b: ndarray,
    trans: Any = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = False,
) -> ndarray:
    """The `x` of `a @ x == b`, for one triangle of `a`. A zero on the diagonal gives inf or NaN."""
    a, x, turned = _system("solve_triangular", a, b, trans, check_finite)
    solve_in_place(a, x, lower=bool(lower) != turned, unit=unit_diagonal)
    return x.reshape(b.shape)
