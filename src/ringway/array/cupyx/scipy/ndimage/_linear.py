"""Correlation, convolution and means."""

from typing import Any

import numpy as np

from ringway.array._base import dtypes
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import blank, ndarray
from ringway.array.cupyx.scipy.ndimage import _stencil
from ringway.array.cupyx.scipy.ndimage._arguments import (
    along,
    axes_of,
    border,
    delivered,
    float_for,
    image,
    table,
    uploaded,
    window,
)
from ringway.array.cupyx.scipy.ndimage._stencil import Border, Window


def correlate(
    input: ndarray,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """The weighted sum of each element's neighbours."""
    return _weighted(input, weights, axes, output, mode, cval, origin, False, False)


def convolve(
    input: ndarray,
    weights: Any,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> ndarray:
    """As `correlate`, with the weights mirrored."""
    return _weighted(input, weights, axes, output, mode, cval, origin, True, False)


def correlate1d(
    input: ndarray,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> ndarray:
    """The weighted sum of each element's neighbours along one axis."""
    return _weighted(input, weights, (axis,), output, mode, cval, origin, False, True)


def convolve1d(
    input: ndarray,
    weights: Any,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> ndarray:
    """As `correlate1d`, with the weights mirrored."""
    return _weighted(input, weights, (axis,), output, mode, cval, origin, True, True)


def uniform_filter1d(
    input: ndarray,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> ndarray:
    """The mean of `size` neighbours along one axis."""
    x, dtype = image(input, output)
    box = window(x, axes_of(x, (axis,)), (size,), origin, False)
    total = _sum(x, np.ones(size), box, border(x, mode, cval), dtype, divisor=size)
    return delivered(total, input, output, dtype)


def uniform_filter(
    input: ndarray,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The mean of a box around each element."""
    x, dtype = image(input, output)
    axes = axes_of(x, axes)
    for axis, n, own, shift in along(axes, size=size, mode=mode, origin=origin):
        if n > 1:
            x = uniform_filter1d(x, int(n), axis, dtype, own, cval, shift)
    return delivered(x, input, output, dtype)


def _weighted(
    input: Any,
    weights: Any,
    axes: Any,
    output: Any,
    mode: str,
    cval: Any,
    origin: Any,
    flip: bool,
    line: bool,
) -> ndarray:
    weights = table(weights)
    x, dtype = image(input, output, weights)
    box, edge = window(x, axes_of(x, axes), weights.shape, origin, flip), border(x, mode, cval)
    if line:  # SciPy begins with the last term.
        options: dict[str, Any] = {"symmetry": _symmetry(weights)}
        box = box if options["symmetry"] else box._replace(taps=np.roll(box.taps, 1))
    else:
        options = {"sparse": True}
    total = _sum(x, weights.real, box, edge, dtype, **options)
    if weights.dtype.kind == "c":  # A correlation conjugates its weights.
        total += _sum(x, weights.imag, box, edge, dtype, **options) * (1j if flip else -1j)
    return delivered(total, input, output, dtype)


def _symmetry(weights: Any) -> int:
    """1 for even weights, -1 for odd ones, and 0 for others or for those on the device."""
    if isinstance(weights, ndarray) or len(weights) % 2 == 0:
        return 0
    weights = weights * 1.0
    return next((sign for sign in (1, -1) if (weights == sign * weights[::-1]).all()), 0)


def _sum(
    x: ndarray,
    weights: Any,
    box: Window,
    edge: Border,
    dtype: DType,
    symmetry: int = 0,
    sparse: bool = False,
    divisor: float = 1,
) -> ndarray:
    """With real weights."""
    real = dtypes.real_of(dtype)
    computed = float_for(x.real, real)
    own = (uploaded(weights, x, computed), symmetry, sparse, divisor)

    def part(values: ndarray, cval: Any) -> ndarray:
        edges = edge._replace(cval=cval)
        return _stencil.apply(_stencil.SUM, values, box, edges, computed, real, *own)

    if x.dtype.kind != "c":
        return part(x, edge.cval).astype(dtype, copy=False)
    z = blank(x._context, x.shape, dtype)
    z.real, z.imag = part(x.real, edge.cval.real), part(x.imag, edge.cval.imag)
    return z
