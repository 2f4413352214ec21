"""Differences, integrals and interpolation of sampled functions."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ringway import array as cp
from ringway.array._base import dtypes
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.library import define
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays, common_dtype, together

__all__ = ["diff", "ediff1d", "gradient", "interp", "trapezoid", "unwrap"]


def _part(a: Any, axis: int, start: int | None, stop: int | None) -> Any:
    """A number stands for an array that holds it throughout."""
    return a[(slice(None),) * axis + (slice(start, stop),)] if getattr(a, "ndim", 0) else a


def _along(line: ndarray, axis: int, ndim: int) -> ndarray:
    return line.reshape([-1 if k == axis else 1 for k in range(ndim)])


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    """The differences of neighbours along an axis, taken `n` times."""
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    a = cp.asarray(a)
    if n == 0:
        return a
    if not a.ndim:
        raise ValueError("diff requires input that is at least one dimensional")
    axis = normalize_axis_index(axis, a.ndim)
    if prepend is not None or append is not None:
        edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        parts = arrays("diff", *[part for part in (prepend, a, append) if part is not None])
        a = cp.concatenate([p if p.ndim else cp.broadcast_to(p, edge) for p in parts], axis)
    difference = cp.not_equal if a.dtype == bool else cp.subtract
    for _ in range(n):
        a = difference(_part(a, axis, 1, None), _part(a, axis, None, -1))
    return a


def ediff1d(arr: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    """The differences of neighbours in the flattened array, between any values that are given."""
    flat = cp.ravel(cp.asarray(arr))
    steps = flat[1:] - flat[:-1]
    parts = arrays("ediff1d", *[part for part in (to_begin, steps, to_end) if part is not None])
    return cp.concatenate(parts, axis=None, dtype=flat.dtype) if len(parts) > 1 else steps


_CHORD = Map("chord", "T a, T b, R step, int32 count", "T z", "z = (b - a) / (count * step);")
# The slope of the parabola through three samples: at the first (-1), second (0) or third (1).
_PARABOLA = Map(
    "parabola",
    "T a, T b, T c, R before, R after, int32 side",
    "T z",
    """
    const T left = (b - a) / before, right = (c - b) / after;
    const T bend = (right - left) / (before + after);
    z = side > 0 ? right + bend * after : left + bend * (side ? -before : before);""",
)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    """The derivative along each axis, by central differences over spacings or positions."""
    f, *spacings = together("gradient", cp.asarray(f), *varargs)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if not spacings or (len(spacings) == 1 and not getattr(spacings[0], "ndim", 0)):
        spacings = (spacings or [1]) * len(axes)
    if len(spacings) != len(axes):
        raise TypeError(
            f"gradient needs one spacing, or one for each of {len(axes)} axes, not {len(spacings)}"
        )
    if edge_order not in (1, 2):
        raise ValueError(f"edge_order must be 1 or 2, not {edge_order}")
    if f.dtype == bool:
        raise TypeError("gradient needs numbers, not booleans")
    slopes = [_derivative(f, *pair, edge_order) for pair in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else slopes


def _derivative(f: ndarray, axis: int, spacing: Any, edge_order: int) -> ndarray:
    length, dtype = f.shape[axis], common_dtype("gradient", f, 1.0)
    if length <= edge_order:
        raise ValueError(
            f"a gradient needs at least {edge_order + 1} elements along axis {axis}, not {length}"
        )
    even = not getattr(spacing, "ndim", 0)
    if not even:
        if spacing.shape != (length,):
            raise ValueError(
                f"the positions along axis {axis} must have the shape {(length,)}, "
                f"not {spacing.shape}"
            )
        positions = spacing.astype(common_dtype("gradient", spacing, 1.0), copy=False)
        spacing = _along(diff(positions), axis, f.ndim)
    out = cp.empty_like(f, dtype)
    types = {"T": dtype, "R": np.promote_types(dtypes.real_of(dtype), np.float32)}

    def chord(first: int, count: int, span: int, place: int) -> None:
        ends = [_part(f, axis, k, k + count) for k in (first, first + span)]
        step, target = (
            _part(spacing, axis, first, first + 1),
            _part(out, axis, place, place + count),
        )
        _CHORD(*ends, step, span, target, **types)

    def parabola(first: int, count: int, side: int) -> None:
        samples = [_part(f, axis, k, k + count) for k in range(first, first + 3)]
        steps = [_part(spacing, axis, k, k + count) for k in (first, first + 1)]
        place = first + 1 + side
        _PARABOLA(*samples, *steps, side, _part(out, axis, place, place + count), **types)

    if even:
        chord(0, length - 2, 2, 1)
    else:
        parabola(0, length - 2, 0)
    if edge_order == 1:
        chord(0, 1, 1, 0)
        chord(length - 2, 1, 1, length - 1)
    else:
        parabola(0, 1, -1)
        parabola(length - 3, 1, 1)
    return out


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    """The integral along an axis by the trapezoidal rule, over positions `x` or steps of `dx`."""
    y, width = together("trapezoid", cp.asarray(y), dx if x is None else x)
    axis = normalize_axis_index(axis, y.ndim)
    if x is not None:
        line = getattr(width, "ndim", 0) == 1
        width = _along(diff(width), axis, y.ndim) if line else diff(width, axis=axis - y.ndim)
    return (width * (_part(y, axis, 1, None) + _part(y, axis, None, -1)) / 2.0).sum(axis - y.ndim)


_UNWRAP = Map(
    "unwrap",
    "T step, T period, T half_period, bool two_ways, F discont",
    "T z",
    """
    T wrapped = floored_rest<T>(step + half_period, period) - half_period;
    if (two_ways && wrapped == -half_period && step > 0) wrapped = half_period;
    z = fabs((F)step) < discont ? 0 : wrapped - step;""",
)


def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    """`p` plus the multiples of `period` that make each jump of `discont` or more its least."""
    p = cp.asarray(p)
    steps = diff(p, axis=axis)
    axis, dtype = normalize_axis_index(axis, p.ndim), common_dtype("unwrap", steps, period)
    half, odd = divmod(period, 2) if dtype.kind in "iu" else (period / 2, 0)
    discont = period / 2 if discont is None else discont
    exact = dtype if dtype.kind == "f" else p._context.widest_float
    turns = _UNWRAP(steps, period, half, not odd, discont, T=dtype, F=exact)
    result = p.astype(dtype)
    rest = _part(result, axis, 1, None)
    rest += turns.cumsum(axis, dtype)
    return result


# An infinite sample makes a NaN from one side, and not from the other.
define(
    "T on_line(R x, R x0, R x1, T y0, T y1)",
    f="""
    const T slope = (y1 - y0) / (x1 - x0);
    const T forward = slope * (x - x0) + y0, backward = slope * (x - x1) + y1;
    return forward == forward ? forward : backward != backward && y0 == y1 ? y0 : backward;""",
    c="return (T)(on_line<R>(x, x0, x1, y0.x, y1.x), on_line<R>(x, x0, x1, y0.y, y1.y));",
)
_INTERP = Map(
    "interp",
    "R x, T left, T right, raw R xp, raw T fp, int64 count",
    "T z",
    """
    long low = 0;
    for (long high = count; high - low > 1;) {
        const long middle = (low + high) / 2;
        if (xp[middle] <= x) low = middle; else high = middle;
    }
    if (x < xp[0]) z = left;
    else if (x > xp[count - 1]) z = right;
    else if (low == count - 1 || x == xp[low]) z = fp[low];
    else z = x != x ? cast<T, R>(x) : on_line<T>(x, xp[low], xp[low + 1], fp[low], fp[low + 1]);""",
)


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    """The straight lines through the points (`xp`, `fp`), at `x`. `xp` must increase."""
    x, xp, fp = arrays("interp", x, xp, fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(
            "interp needs xp and fp of one dimension and one length, above zero, "
            f"not the shapes {xp.shape} and {fp.shape}"
        )
    if "c" in (x.dtype.kind, xp.dtype.kind):
        raise TypeError(f"interp needs real positions, not {x.dtype} and {xp.dtype}")
    dtype = x._context.implied(np.complex128 if fp.dtype.kind == "c" else np.float64)
    real = dtypes.real_of(dtype)
    xp, fp = cp.asarray(xp, real, "C"), cp.asarray(fp, dtype, "C")
    if period is not None:
        if period == 0:
            raise ValueError("period must be a non-zero value")
        period, left, right = abs(period), None, None
        x, xp = cp.remainder(x, period, dtype=real), xp % period
        order = xp.argsort()
        xp, fp = xp[order], fp[order]
        xp = cp.concatenate([xp[-1:] - period, xp, xp[:1] + period])
        fp = cp.concatenate([fp[-1:], fp, fp[:1]])
    ends = fp[0] if left is None else left, fp[-1] if right is None else right
    return _INTERP(x, *ends, xp, fp, xp.size, T=dtype, R=real)
