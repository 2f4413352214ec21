"""Sums, products and tests of truth, whole and running."""

from typing import Any

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.reduction import Reduction
from ringway.array._reductions.methods import accumulate, operand, reduce

_COUNT = Reduction("count_nonzero", "bool x", "int64 z", "x", "a + b", "z = a", "0", "int64")


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The sum over the given axes. float16 is added in float32."""
    return reduce("add", a, axis, dtype, out, keepdims, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The product over the given axes."""
    return reduce("multiply", a, axis, dtype, out, keepdims, initial, where)


def nansum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The sum over the given axes, with NaNs as 0."""
    return reduce("nanadd", a, axis, dtype, out, keepdims, initial, where)


def nanprod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> ndarray:
    """The product over the given axes, with NaNs as 1."""
    return reduce("nanmultiply", a, axis, dtype, out, keepdims, initial, where)


def all(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> ndarray:
    """Whether every element over the given axes is true."""
    return reduce("logical_and", a, axis, None, out, keepdims, None, where)


def any(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> ndarray:
    """Whether any element over the given axes is true."""
    return reduce("logical_or", a, axis, None, out, keepdims, None, where)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> ndarray:
    """How many elements over the given axes are not zero."""
    return _COUNT(operand("count_nonzero", a), axis=axis, keepdims=keepdims)


def _running(name: str, a: Any, axis: int | None, dtype: Any, out: Any) -> ndarray:
    a = operand(name, a)
    return accumulate(name, cp.ravel(a) if axis is None or not a.ndim else a, axis or 0, dtype, out)


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    """Running sums along an axis, or through the flattened array."""
    return _running("add", a, axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    """Running products along an axis, or through the flattened array."""
    return _running("multiply", a, axis, dtype, out)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    """`cumsum`, with NaNs as 0."""
    return _running("nanadd", a, axis, dtype, out)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> ndarray:
    """`cumprod`, with NaNs as 1."""
    return _running("nanmultiply", a, axis, dtype, out)


def _line(name: str, x: Any, axis: int | None) -> ndarray:
    x = operand(name, x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name} needs an axis for an array of {x.ndim} dimensions")
    return x if x.ndim else cp.ravel(x)


def cumulative_sum(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> ndarray:
    """Running sums along an axis. `include_initial` puts a 0 before them."""
    x = _line("cumulative_sum", x, axis)
    return accumulate("add", x, axis or 0, dtype, out, include_initial)


def cumulative_prod(
    x: Any,
    /,
    *,
    axis: int | None = None,
    dtype: Any = None,
    out: Any = None,
    include_initial: bool = False,
) -> ndarray:
    """Running products along an axis. `include_initial` puts a 1 before them."""
    x = _line("cumulative_prod", x, axis)
    return accumulate("multiply", x, axis or 0, dtype, out, include_initial)
