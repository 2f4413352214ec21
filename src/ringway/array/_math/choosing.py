"""Choose each element from among several."""

from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base import context
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map, context_among, refuse_unless_operand
from ringway.array._math.arithmetic import positive
from ringway.array._math.comparison import maximum, minimum

__all__ = ["clip", "where"]

_WHERE = Map("where", "bool condition, T x, T y", "T z", "z = condition ? x : y;")
_CLIP = Map("clip", "T x, T low, T high", "T z", "z = lesser_of<T>(greater_of<T>(x, low), high);")


def common_dtype(name: str, *operands: Any) -> DType:
    """What numbers and arrays promote to."""
    for operand in operands:
        refuse_unless_operand(name, operand)
    here = context_among(name, operands) or context.current()
    return here.implied(np.result_type(*[getattr(a, "dtype", a) for a in operands]))


def where(condition: Any, x: Any = None, y: Any = None) -> Any:
    """`x` where the condition holds and `y` elsewhere. With neither, the indices where it holds."""
    if x is None and y is None:
        return cp.nonzero(condition)
    if x is None or y is None:
        raise ValueError("where needs both x and y, or neither")
    return _WHERE(condition, x, y, T=common_dtype("where", x, y), order="K")


def clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: ndarray | None = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Any:
    """`a`, kept between two bounds. Either may be None."""
    if (a_min is not None and min is not None) or (a_max is not None and max is not None):
        raise ValueError("clip takes each bound once, as a_min or min and as a_max or max")
    a = cp.asarray(a)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":  # A bound beyond the dtype's range has no effect.
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    if low is None and high is None:
        return maximum(a, a, out) if a.dtype == bool else positive(a, out)
    if low is None or high is None:
        return minimum(a, high, out) if low is None else maximum(a, low, out)
    dtype = common_dtype("clip", a, low, high)
    refuse_unless_castable("clip", dtype, out)
    return _CLIP(a, low, high, out, T=dtype, order="K")


def refuse_unless_castable(name: str, dtype: DType, out: Any) -> None:
    if isinstance(out, ndarray) and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name} gives {dtype}, which cannot be cast to out's {out.dtype}")
