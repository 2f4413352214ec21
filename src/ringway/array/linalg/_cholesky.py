"""Cholesky's factorization."""

from ringway.array._base.ndarray import ndarray
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg import _panels

_PANEL = _panels.PanelKernel(
    "cholesky_panel",
    "raw uint32 failure",
    """
    for (long j = first; j < end; j++) {
        global T* const column = COLUMN(j);
        for (long c = first; c < j; c++)
            subtract_multiple(column, COLUMN(c), conjugate<T>(COLUMN(c)[j]), j, rows);
        MEET();
        const R square = REAL(column[j]), root = sqrt(square);
        MEET();
        // NaN fails too, since an entry that is far too large overflows on its way here.
        if (MEMBER == 0 && !(square > 0)) atomic_min(failure, (uint)MATRIX);
        SHARE(i, 0, j) column[i] = zero<T>();
        if (MEMBER == 0) column[j] = NUMBER(root, 0);
        SHARE(i, j + 1, rows) column[i] /= root;
        MEET();
    }
    """,
)


def _factor(a: ndarray, first: int, end: int, failures: matrices.Failures) -> None:
    width = _PANEL.width(a)
    if end - first <= width:
        _PANEL(a, first, end, failures.first)
        return
    middle = _panels.middle(first, end, width)
    left, right = slice(first, middle), slice(middle, end)
    _factor(a, first, middle, failures)
    matrices.subtract_product(
        a[:, middle:, right], a[:, middle:, left], matrices.adjoint(a[:, right, left])
    )
    _factor(a, middle, end, failures)


def cholesky(a: ndarray, *, upper: bool = False) -> ndarray:
    """The lower triangle `L` of `a == L @ L.conj().mT`, or with `upper` its adjoint.

    Only that same triangle of `a` is read.
    """
    matrices.require_matrices("cholesky", a, square=True)
    dtype, failures = matrices.working_dtype("cholesky", a), matrices.Failures(a._context)
    stack = matrices.in_columns(matrices.transposed(a) if upper else a, dtype)
    _factor(stack, 0, a.shape[-1], failures)
    result = matrices.unstacked(matrices.transposed(stack) if upper else stack, a.shape[:-2])
    failures.check("Matrix is not positive definite", "cholesky", a.shape[:-2])
    return result
