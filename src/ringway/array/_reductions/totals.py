"""Sums, products and tests of truth, whole and running."""

from typing import Any

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.reduction import Reduction
from ringway.array._reductions.methods import Routine, accumulate, named, operand, reduce

_COUNT = Reduction("count_nonzero", "bool x", "int64 z", "x", "a + b", "z = a", "0", "int64")


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """How many elements over the given axes are not zero."""
    return _COUNT(operand("count_nonzero", a), axis=axis, keepdims=keepdims)


def _total(name: str, fold: str, doc: str) -> Routine:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> ndarray:
        return reduce(fold, operand(name, a), axis, dtype, out, keepdims, initial, where)

    return named(total, name, doc)


def _truth(name: str, fold: str, doc: str) -> Routine:
    def truth(
        a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
    ) -> ndarray:
        return reduce(fold, operand(name, a), axis, None, out, keepdims, None, where)

    return named(truth, name, doc)


def _running(name: str, fold: str, doc: str) -> Routine:
    def running(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
        a = operand(name, a)
        line = cp.ravel(a) if axis is None or not a.ndim else a
        return accumulate(fold, line, axis or 0, dtype, out)

    return named(running, name, doc)


def _cumulative(name: str, fold: str, doc: str) -> Routine:
    def cumulative(
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> ndarray:
        x = operand(name, x)
        if axis is None and x.ndim > 1:
            raise ValueError(f"{name} needs an axis for an array of {x.ndim} dimensions")
        line = x if x.ndim else cp.ravel(x)
        return accumulate(fold, line, axis or 0, dtype, out, include_initial)

    return named(cumulative, name, doc)


sum = _total("sum", "add", "The sum over the given axes. float16 is added in float32.")
prod = _total("prod", "multiply", "The product over the given axes.")
nansum = _total("nansum", "nanadd", "`sum`, with NaNs as 0.")
nanprod = _total("nanprod", "nanmultiply", "`prod`, with NaNs as 1.")
all = _truth("all", "logical_and", "Whether every element over the given axes is true.")
any = _truth("any", "logical_or", "Whether any element over the given axes is true.")
cumsum = _running("cumsum", "add", "Running sums along an axis, or through all elements.")
cumprod = _running("cumprod", "multiply", "Running products along an axis, or through all.")
nancumsum = _running("nancumsum", "nanadd", "`cumsum`, with NaNs as 0.")
nancumprod = _running("nancumprod", "nanmultiply", "`cumprod`, with NaNs as 1.")
cumulative_sum = _cumulative("cumulative_sum", "add", "Running sums, which may begin with 0.")
cumulative_prod = _cumulative(
    "cumulative_prod", "multiply", "Running products, which may begin with 1."
)
