"""LU with partial pivoting, and the solutions and determinants that come of it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import LinAlgError

from ringway import array as cp
from ringway.array._base import layout
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._kernels import copying
from ringway.array._kernels.map import Map
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg import _panels
from ringway.array.linalg._triangular import solve_in_place

# Rows are exchanged across the whole matrix at once, so nothing else has to replay the pivots.
# Given `sides`, the panel is the whole matrix, and the same launch solves for them.
_PANEL = _panels.PanelKernel(
    "lu_panel",
    "raw int32 all_pivots, raw uint32 failure, raw T all_sides, int64 sides",
    """
    SHARED R sizes[TEAM];
    SHARED long places[TEAM];
    global int* const pivots = all_pivots + MATRIX * min(rows, columns);
    for (long j = first; j < end; j++) {
        global T* const column = COLUMN(j);
        const long chosen = place_of_largest(column, j, rows, sizes, places);
        SHARE(c, first, end) exchange(COLUMN(c) + j, COLUMN(c) + chosen);
        MEET();
        const T pivot = column[j];
        if (MEMBER == 0) pivots[j] = chosen;
        if (!vanishes(pivot)) SHARE(i, j + 1, rows) column[i] = over(column[i], pivot);
        else if (MEMBER == 0) atomic_min(failure, (uint)MATRIX);
        for (long c = j + 1; c < end; c++)
            subtract_multiple(COLUMN(c), column, COLUMN(c)[j], j + 1, rows);
        MEET();
    }
    SHARE(c, 0, columns) if (c < first || c >= end)
        for (long j = first; j < end; j++) exchange(COLUMN(c) + j, COLUMN(c) + pivots[j]);
    #define ROW(i) (all_sides + (MATRIX * rows + (i)) * sides)
    for (long i = 0; i < rows && sides; i++) {
        SHARE(c, 0, sides) exchange(ROW(i) + c, ROW(pivots[i]) + c);
        for (long j = 0; j < i; j++) subtract_multiple(ROW(i), ROW(j), COLUMN(j)[i], 0, sides);
    }
    for (long j = rows - 1; j >= 0 && sides; j--) {
        SHARE(c, 0, sides) ROW(j)[c] = over(ROW(j)[c], COLUMN(j)[j]);
        for (long i = 0; i < j; i++) subtract_multiple(ROW(i), ROW(j), COLUMN(j)[i], 0, sides);
    }
    """,
    "static inline void exchange(global T* p, global T* q) { const T t = *p; *p = *q; *q = t; }",
)

# Each row follows the exchanges back to the row that it came from.
_ORIGINS = Map(
    "lu_origins",
    "raw int32 all_pivots, int64 rows, int64 steps",
    "int32 origin",
    """
    global const int* const pivots = all_pivots + i / rows * steps;
    origin = i % rows;
    for (int j = steps - 1; j >= 0; j--)
        origin = origin == j ? pivots[j] : origin == pivots[j] ? j : origin;
    """,
)

# The product keeps its exponent apart, so only a determinant that is out of range overflows.
_DETERMINANT = Map(
    "determinant",
    "raw T factors, raw int32 pivots, int64 n",
    "T value, T sign, R logarithm",
    """
    T product = one<T>();
    long exponent = 0;
    for (long j = 0; j < n; j++) {
        const T pivot = normalized(factors[i * n * n + j * (n + 1)], &exponent);
        product = times<T>(product, pivots[i * n + j] == j ? pivot : -pivot);
        product = normalized(product, &exponent);
    }
    if (vanishes(product)) product = zero<T>();
    const R size = magnitude(product);
    value = shifted(product, (int)clamp(exponent, -100000L, 100000L));
    sign = size == 0 ? product : isinf(size) ? sign_of(product) : product / size;
    logarithm = log(size) + exponent * log((R)2);
    """,
    _panels.ARITHMETIC
    + """
    static inline T sign_of(T a) { return sign(a); }
    static inline T shifted(T a, int k) {
        return NUMBER(ldexp(REAL(a), k), ldexp(IMAGINARY(a), k));
    }
    static inline T normalized(T a, long* exponent) {
        const R size = larger_part(a);
        const int own = size > 0 && isfinite(size) ? ilogb(size) : 0;
        *exponent += own;
        return shifted(a, -own);
    }
    """,
)


class SlogdetResult(NamedTuple):
    sign: ndarray
    logabsdet: ndarray


class Factors:
    """Overwrites a stack in columns with L, below its unit diagonal, and U.

    Row `j` was exchanged with row `pivots[j]`. If `sides` is given, it becomes the solution.
    """

    def __init__(self, stack: ndarray, sides: ndarray | None = None) -> None:
        self.stack, (count, rows, columns) = stack, stack.shape
        steps = min(rows, columns)
        self.pivots = blank(stack._context, (count, steps), np.int32)
        self.failures = matrices.Failures(stack._context)
        if steps:
            self._factor(0, steps, sides)
            solve_in_place(stack[..., :steps], stack[..., steps:], lower=True, unit=True)

    def _factor(self, first: int, end: int, sides: ndarray | None = None) -> None:
        a, width = self.stack, _PANEL.width(self.stack)
        if end - first <= width:
            given = (a, 0) if sides is None else (sides, sides.shape[-1])
            _PANEL(a, first, end, self.pivots, self.failures.first, *given)
            return
        middle = _panels.middle(first, end, width)
        left, right = slice(first, middle), slice(middle, end)
        self._factor(first, middle)
        solve_in_place(a[:, left, left], a[:, left, right], lower=True, unit=True)
        matrices.subtract_product(a[:, middle:, right], a[:, middle:, left], a[:, left, right])
        self._factor(middle, end)


def origins(pivots: ndarray, rows: int) -> ndarray:
    """For each row of the factors, the row of the matrix."""
    return _ORIGINS(pivots, rows, pivots.shape[-1], shape=(*pivots.shape[:-1], rows))


def solution(a: ndarray, b: ndarray, dtype: Any) -> tuple[ndarray, matrices.Failures]:
    """For stacks of the same shape, or for one matrix and any stack of sides."""
    stack = matrices.in_columns(a, dtype)
    if max(b.shape[-2:]) <= _panels.WIDTH and a.shape[:-2] == b.shape[:-2]:
        x = b.astype(dtype, order="C")
        return x, Factors(stack, x).failures
    factors, sides = Factors(stack), matrices.stacked(b.astype(dtype, copy=False))
    order = origins(factors.pivots, a.shape[-1])[..., None]
    x = copying.dense(cp.take_along_axis(sides, order, axis=1))
    stack = cp.broadcast_to(stack, (len(x), *stack.shape[1:]))
    solve_in_place(stack, x, lower=True, unit=True)
    solve_in_place(stack, x, lower=False)
    return x.reshape(b.shape), factors.failures


def solve(a: ndarray, b: ndarray) -> ndarray:
    """The `x` of `a @ x == b`. `b` is one vector, or else a stack of matrices."""
    return _solve("solve", a, b)


def _solve(name: str, a: ndarray, b: ndarray) -> ndarray:
    matrices.require_matrices(name, a, square=True)
    matrices.require_arrays(name, a, b)
    sides, dtype = b[:, None] if b.ndim == 1 else b, matrices.working_dtype(name, a, b)
    if sides.shape[-2:-1] != a.shape[-1:]:
        raise ValueError(
            f"{name} needs a vector or matrices of {a.shape[-1]} rows as b, not the shape {b.shape}"
        )
    stack = layout.broadcast_shape(a.shape[:-2], sides.shape[:-2])
    if math.prod(a.shape[:-2]) != 1:
        a = cp.broadcast_to(a, stack + a.shape[-2:])
    x, failures = solution(a, cp.broadcast_to(sides, stack + sides.shape[-2:]), dtype)
    failures.check("Singular matrix", name, a.shape[:-2])
    return x[..., 0] if b.ndim == 1 else x


def inv(a: ndarray) -> ndarray:
    """The inverse of each matrix."""
    return inverse("inv", a)


def inverse(name: str, a: ndarray, *, check: bool = True) -> ndarray:
    matrices.require_matrices(name, a, square=True)
    dtype = matrices.working_dtype(name, a)
    identity = matrices.identities(a._context, a.shape[-2:], dtype)
    x, failures = solution(a, cp.broadcast_to(identity, a.shape), dtype)
    if check:
        failures.check("Singular matrix", name, a.shape[:-2])
    return x


def _determinants(name: str, a: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    matrices.require_matrices(name, a, square=True)
    dtype = matrices.working_dtype(name, a)
    factors = Factors(matrices.in_columns(a, dtype))
    return _DETERMINANT(
        factors.stack,
        factors.pivots,
        a.shape[-1],
        shape=a.shape[:-2],
        **_panels.arithmetic_of(dtype),
    )


def det(a: ndarray) -> ndarray:
    """The determinant of each matrix."""
    return _determinants("det", a)[0]


def slogdet(a: ndarray) -> SlogdetResult:
    """The sign of each determinant, and the natural logarithm of its magnitude."""
    return SlogdetResult(*_determinants("slogdet", a)[1:])


def tensorsolve(a: ndarray, b: ndarray, axes: Sequence[int] | None = None) -> ndarray:
    """The `x` of `tensordot(a, x, x.ndim) == b`, once `axes` are moved to the end of `a`."""
    matrices.require_arrays("tensorsolve", a, b)
    if axes is not None:
        a = cp.moveaxis(a, tuple(axes), tuple(range(-len(axes), 0)))
    shape = a.shape[b.ndim :]
    size = math.prod(shape)
    if a.size != size * size:
        raise LinAlgError(
            f"tensorsolve needs as many equations as unknowns, but a has {a.shape[: b.ndim]} "
            f"and {shape}"
        )
    return _solve("tensorsolve", a.reshape(size, size), b.ravel()).reshape(shape)


def tensorinv(a: ndarray, ind: int = 2) -> ndarray:
    """The inverse with respect to `tensordot(..., ind)`."""
    matrices.require_arrays("tensorinv", a)
    if ind <= 0:
        raise ValueError(f"tensorinv needs a positive ind, not {ind}")
    front, back = a.shape[:ind], a.shape[ind:]
    return inverse("tensorinv", a.reshape(math.prod(front), math.prod(back))).reshape(back + front)
