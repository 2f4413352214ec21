"""Filters that pick one of each element's neighbours."""

import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base import context
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import blank, ndarray
from ringway.array.cupyx.scipy.ndimage import _stencil
from ringway.array.cupyx.scipy.ndimage._arguments import (
    along,
    axes_of,
    border,
    delivered,
    each,
    float_for,
    image,
    table,
    uploaded,
    window,
)
from ringway.array.cupyx.scipy.ndimage._stencil import Border, Window


def minimum_filter(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The least of each element's neighbours, in a box of `size` or where `footprint` is true."""
    return extreme(input, size, footprint, None, output, mode, cval, origin, axes, largest=False)


def maximum_filter(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The greatest of each element's neighbours."""
    return extreme(input, size, footprint, None, output, mode, cval, origin, axes, largest=True)


def minimum_filter1d(
    input: ndarray,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> ndarray:
    """The least of `size` neighbours along one axis."""
    return minimum_filter(input, (size,), None, output, mode, cval, origin, (axis,))


def maximum_filter1d(
    input: ndarray,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: Any = 0.0,
    origin: int = 0,
) -> ndarray:
    """The greatest of `size` neighbours along one axis."""
    return maximum_filter(input, (size,), None, output, mode, cval, origin, (axis,))


def rank_filter(
    input: ndarray,
    rank: int,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The neighbour at the index `rank`, if they were sorted. NaN comes last."""
    chosen = operator.index(rank)
    return _ranked(input, lambda _: chosen, size, footprint, output, mode, cval, origin, axes)


def median_filter(
    input: ndarray,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The middle one of each element's neighbours, or the greater of the middle two."""
    return _ranked(input, lambda n: n // 2, size, footprint, output, mode, cval, origin, axes)


def percentile_filter(
    input: ndarray,
    percentile: float,
    size: Any = None,
    footprint: Any = None,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
    axes: Any = None,
) -> ndarray:
    """The neighbour at that percentile. A negative one counts from 100."""
    if not -100 <= percentile <= 100:
        raise RuntimeError(f"percentile must be from -100 to 100, not {percentile}")
    share = float(percentile) + (100 if percentile < 0 else 0)

    def rank(count: int) -> int:
        return min(count - 1, int(count * share / 100))

    return _ranked(input, rank, size, footprint, output, mode, cval, origin, axes)


def _footprint(size: Any, footprint: Any) -> Any:
    """On the host, since it decides which offsets the kernel visits."""
    if footprint is None:
        if size is None:
            raise RuntimeError("a filter needs a size or a footprint, and has neither")
        return None
    if size is not None:
        warnings.warn("size is ignored when footprint is given", stacklevel=context.callers_level())
    footprint = cp.asnumpy(footprint).astype(bool)
    if not footprint.any():
        raise ValueError(f"footprint must be true somewhere, not {footprint.tolist()}")
    return footprint


def _exact(x: ndarray, edge: Border, dtype: DType) -> tuple[Border, DType]:
    """The border, and a dtype that holds both the elements and its constant."""
    if x.dtype.kind == "f":
        return edge, np.promote_types(x.dtype, np.float32)
    own = np.dtype(np.uint8) if x.dtype == bool else x.dtype
    cval, least, most = edge.cval, np.iinfo(own).min, np.iinfo(own).max
    # Floats would round large elements. Rounding the constant instead keeps the order of all.
    if dtype == own and (math.isinf(cval) or least <= cval <= most):
        cval = int(min(max(cval, least), most))
    if least <= cval <= most and cval == int(cval):
        return edge._replace(cval=cval), own
    return edge, x._context.widest_float


def extreme(
    input: Any,
    size: Any,
    footprint: Any,
    structure: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
    largest: bool,
    flip: bool = False,
) -> ndarray:
    structure = table(structure)
    x, dtype = image(input, output, structure, real=True)
    axes = axes_of(x, axes)
    if structure is not None and footprint is None:
        size, footprint = None, np.ones(structure.shape)
    footprint = _footprint(size, footprint)
    if structure is not None and structure.shape != footprint.shape:
        raise RuntimeError(
            f"structure must have the footprint's shape {footprint.shape}, not {structure.shape}"
        )
    if structure is not None or (footprint is not None and not footprint.all()):
        box = window(x, axes, footprint.shape, origin, flip, footprint)
        x = _extreme(x, box, border(x, mode, cval), dtype, largest, structure)
    else:  # A box is taken one axis at a time.
        size = size if footprint is None else footprint.shape
        for axis, n, own, shift in along(axes, size=size, mode=mode, origin=origin):
            box, edge = window(x, (axis,), (int(n),), shift, flip), border(x, own, cval)
            x = _extreme(x, box, edge, dtype, largest) if n > 1 else x
    return delivered(x, input, output, dtype)


def _extreme(
    x: ndarray, box: Window, edge: Border, dtype: DType, largest: bool, heights: Any = None
) -> ndarray:
    flat = heights is None
    edge, computed = _exact(x, edge, dtype) if flat else (edge, float_for(x, dtype))
    weights = blank(x._context, (1,), computed) if flat else uploaded(heights, x, computed)
    return _stencil.apply(
        _stencil.EXTREME, x, box, edge, computed, dtype, weights, not flat, largest
    )


def _ranked(
    input: Any,
    rank_of: Callable[[int], int],
    size: Any,
    footprint: Any,
    output: Any,
    mode: Any,
    cval: Any,
    origin: Any,
    axes: Any,
) -> ndarray:
    x, dtype = image(input, output, real=True)
    axes, edge, footprint = axes_of(x, axes), border(x, mode, cval), _footprint(size, footprint)
    sizes = each("size", size, len(axes)) if footprint is None else footprint.shape
    box = window(x, axes, sizes, origin, False, footprint)
    count = len(box.taps)
    if not -count <= (rank := rank_of(count)) < count:
        raise RuntimeError(f"rank must be from {-count} to {count - 1}, not {rank}")
    z = _stencil.apply(_stencil.RANK, x, box, *_exact(x, edge, dtype), dtype, rank % count)
    return delivered(z, input, output, dtype)
