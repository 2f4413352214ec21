"""Norms. One pass finds the extreme magnitude, and a second sums powers in units of that.

So a norm overflows or vanishes only if it is itself out of range.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from ringway import array as cp
from ringway.array._base import dtypes
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels import spelling
from ringway.array._kernels.map import Map
from ringway.array._kernels.reduction import Reduction
from ringway.array.linalg import _lu, _panels
from ringway.array.linalg import _matrices as matrices
from ringway.array.linalg._spectral import singular

Axes = tuple[int, ...]

# The bits of magnitudes are in their order, with NaN beyond infinity. Counted down from infinity
# they are in the opposite order, and NaN wraps round to be the greatest again.
_EXTREME = Reduction(
    "extreme_magnitude",
    "T x",
    "Z extreme, R unit, R scale",
    "KEY(BITS(magnitude(x)))",
    "max(a, b)",
    """
    const R found = FLOAT(KEY(a));
    extreme = found;
    unit = found > 0 && isfinite(found) ? found : 1;
    scale = ldexp((R)1, -clamp(ilogb(unit), -MOST_POWER, MOST_POWER))
    """,
    "0",
    "U",
    _panels.ARITHMETIC + "#define KEY(bits) (LEAST ? BITS((R)INFINITY) - (bits) : (bits))\n",
    accumulator_bytes=8,
)


def _sum(name: str, inputs: str, term: str, result: str) -> Reduction:
    return Reduction(
        name, inputs, "Z z", term, "a + b", f"z = {result}", "0", "R", _panels.ARITHMETIC
    )


_NONZERO = Reduction(
    "norm_0", "T x", "Z z", "!vanishes(x)", "a + b", "z = a", "0", "int64", _panels.ARITHMETIC
)
_MAGNITUDES = _sum("norm_1", "T x", "magnitude(x)", "a")
_SQUARES = _sum(  # The scale is a power of two, so it rounds nothing.
    "norm_2", "T x, R scale, raw R scales", "squared(x * scale)", "sqrt(a) / scales[rw_output]"
)
_POWERS = _sum(
    "norm_p",
    "T x, R unit, raw R units, R p",
    "pow(magnitude(x) / unit, p)",
    "pow(a, 1 / p) * units[rw_output]",
)
_ROOTS = _sum("norm_root", "T x, R p", "pow(magnitude(x), p)", "pow(a, 1 / p)")
_CONDITION = Map(
    "condition",
    "T ratio, T size, T bound",
    "T z",
    "z = isnan(size) ? NAN : isnan(ratio) || !isfinite(bound) ? INFINITY : ratio;",
)


def _along(name: str, x: ndarray, ord: Any, axes: Axes, keepdims: bool) -> ndarray:
    """The vector norm, over all those axes at once."""
    if isinstance(ord, str):
        raise ValueError(f"{name} needs a number as the order for vectors, not {ord!r}")
    own = x.dtype if x.dtype.kind in "fc" else x._context.implied(np.float64)
    types = _panels.arithmetic_of(np.promote_types(own, np.float32))
    types["Z"], real = dtypes.real_of(own), types["R"]
    if ord in (0, 1):
        return (_MAGNITUDES if ord else _NONZERO)(x, axis=axes, keepdims=keepdims, **types)
    if abs(ord) < 1:  # Such a power stays in range, where a ratio to the extreme may not.
        return _ROOTS(x, float(ord), axis=axes, keepdims=keepdims, **types)
    if ord == -math.inf and not all(x.shape[axis] for axis in axes):
        raise ValueError(f"{name} of this order is a minimum, and needs at least one element")
    extreme, unit, scale = _EXTREME(
        x,
        axis=axes,
        keepdims=True,
        LEAST=bool(ord < 0),
        U=np.dtype(f"u{real.itemsize}"),
        BITS=f"as_{spelling.unsigned(real)}",
        FLOAT=f"as_{spelling.value(real)}",
        **types,
    )
    if math.isinf(ord):
        return extreme if keepdims else extreme.squeeze(axes)
    if ord == 2:
        return _SQUARES(x, scale, scale, axis=axes, keepdims=keepdims, **types)
    return _POWERS(x, unit, unit, float(ord), axis=axes, keepdims=keepdims, **types)


def _across(name: str, x: ndarray, ord: Any, axes: Axes, keepdims: bool) -> ndarray:
    """The matrix norm, over those two axes."""
    if ord in (None, "fro", "f"):
        return _along(name, x, 2, axes, keepdims)
    if ord not in ("nuc", 1, -1, 2, -2, math.inf, -math.inf):
        raise ValueError(
            f"{name} needs 'fro', 'nuc', ±1, ±2 or ±inf as the order for matrices, not {ord!r}"
        )
    x = cp.moveaxis(x, axes, (-2, -1))
    if ord in ("nuc", 2, -2):
        values = singular(name, x, compute_uv=False)
    else:
        values = _along(name, x, 1, (-2 if abs(ord) == 1 else -1,), False)
    found = _along(name, values, 1 if ord == "nuc" else ord * math.inf, (-1,), False)
    return cp.expand_dims(found, axes) if keepdims else found


def norm(x: ndarray, ord: Any = None, axis: Any = None, keepdims: bool = False) -> ndarray:
    """The vector norm along one axis, or the matrix norm over two.

    Without `ord` and `axis` it is the 2-norm of all the elements.
    """
    matrices.require_arrays("norm", x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (axis is None and ord is None):
        return _along("norm", x, 2 if ord is None else ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"norm needs one axis or two, not {len(axes)}")
    return _across("norm", x, ord, axes, keepdims)


def vector_norm(
    x: ndarray, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2
) -> ndarray:
    """The norm of the vectors that the given axes make together."""
    matrices.require_arrays("vector_norm", x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    return _along("vector_norm", x, 2 if ord is None else ord, axes, keepdims)


def matrix_norm(x: ndarray, /, *, keepdims: bool = False, ord: Any = "fro") -> ndarray:
    """The norm of each matrix. The orders "nuc", 2 and -2 need an SVD, which runs on the host."""
    matrices.require_matrices("matrix_norm", x)
    return _across("matrix_norm", x, ord, (x.ndim - 2, x.ndim - 1), keepdims)


def cond(x: Any, p: Any = None) -> ndarray:
    """Each matrix's norm of order `p` times its inverse's. A singular one's is infinite."""
    x = cp.asarray(x)
    matrices.require_matrices("cond", x, square=p not in (None, 2, -2))
    if 0 in x.shape[-2:]:
        raise LinAlgError(f"cond needs matrices that are not empty, not the shape {x.shape}")
    if p in (None, 2, -2, "nuc"):
        values = singular("cond", x, compute_uv=False)
        most, least = values[..., 0], values[..., -1]
        if p == "nuc":
            return _CONDITION(values.sum(-1) * (1 / values).sum(-1), most, 0)
        return _CONDITION(least / most if p == -2 else most / least, most, 0)
    axes, inverse = (x.ndim - 2, x.ndim - 1), _lu.inverse("cond", x, check=False)
    size = _across("cond", x, p, axes, False)
    ratio = size * _across("cond", inverse, p, axes, False)
    return _CONDITION(ratio, size, _along("cond", inverse, math.inf, axes, False))
