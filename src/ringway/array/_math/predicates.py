"""Questions about arrays. Answers about values stay on the device."""

import math
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base import dtypes, layout
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.library import define
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays, common_dtype, together

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplex", "iscomplexobj", "isfortran",
    "isneginf", "isposinf", "isreal", "isrealobj",
]  # fmt: skip

define(
    "bool within_tolerance(T a, T b, R rtol, R atol)",
    f="return (a == b) | ((fabs(a - b) <= atol + rtol * fabs(b)) & isfinite(b));",
    c="""
    if (all(a == b)) return true;
    return modulus<T>(a - b) <= atol + rtol * modulus<T>(b) && all(isfinite(b));""",
)
_CLOSE = Map(
    "isclose",
    "T a, T b, R rtol, R atol, bool equal_nan",
    "bool z",
    "z = within_tolerance<T>(a, b, rtol, atol) | (equal_nan & is_nan<T>(a) & is_nan<T>(b));",
)


def isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Where `abs(a - b) <= atol + rtol * abs(b)`."""
    a, b, rtol, atol = together("isclose", a, b, rtol, atol)
    dtype = common_dtype("isclose", a, b, 1.0)
    return _CLOSE(a, b, rtol, atol, equal_nan, T=dtype, R=dtypes.real_of(dtype), order="K")


def allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    """Whether `isclose` holds everywhere."""
    return isclose(a, b, rtol, atol, equal_nan).all()


def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    """Whether two arrays have the same shape and values."""
    a, b = arrays("array_equal", a1, a2)
    if a.shape != b.shape:
        return cp.zeros((), bool, device=a._context)
    return ((a == b) | (cp.isnan(a) & cp.isnan(b)) if equal_nan else a == b).all()


def array_equiv(a1: Any, a2: Any) -> Any:
    """Whether two arrays broadcast to the same values."""
    a, b = arrays("array_equiv", a1, a2)
    try:
        layout.broadcast_shape(a.shape, b.shape)
    except ValueError:
        return cp.zeros((), bool, device=a._context)
    return (a == b).all()


def _is_infinity(name: str, x: Any, infinity: float, out: Any) -> Any:
    x = cp.asarray(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers, since a {x.dtype} has no sign")
    return cp.equal(x, infinity, out) if x.dtype.kind == "f" else cp.isinf(x, out)


def isposinf(x: Any, out: Any = None) -> Any:
    """Where `x` is positive infinity."""
    return _is_infinity("isposinf", x, math.inf, out)


def isneginf(x: Any, out: Any = None) -> Any:
    """Where `x` is negative infinity."""
    return _is_infinity("isneginf", x, -math.inf, out)


def iscomplex(x: Any) -> Any:
    """Where the imaginary part is not zero."""
    x = cp.asarray(x)
    return x.imag != 0 if x.dtype.kind == "c" else cp.zeros_like(x, bool)


def isreal(x: Any) -> Any:
    """Where the imaginary part is zero."""
    x = cp.asarray(x)
    return x.imag == 0 if x.dtype.kind == "c" else cp.ones_like(x, bool)


def iscomplexobj(x: Any) -> bool:
    """Whether the dtype is complex."""
    return x.dtype.kind == "c" if isinstance(x, ndarray) else np.iscomplexobj(x)


def isrealobj(x: Any) -> bool:
    """Whether the dtype is not complex."""
    return not iscomplexobj(x)


def isfortran(a: Any) -> bool:
    """Whether `a` is contiguous in Fortran's order, and not in C's."""
    return bool(a.flags.fnc)
