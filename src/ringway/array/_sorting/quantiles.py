"""Medians and quantiles: sort each row, then read between two of its elements.

Where to read follows from `q` and a row's length alone. The host works that out, in 64-bit floats
whatever the device has.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray, asnumpy
from ringway.array._kernels import copying, library
from ringway.array._kernels.map import Map, context_among
from ringway.array._sorting.ordering import sorted_rows

# Hyndman and Fan's alpha and beta.
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# Each gives a position among n sorted elements, from 0. These always land on an element.
_DISCRETE = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.round((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "closest_observation": lambda n, q: np.round(n * q) - 1,
}
_POSITIONS = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) + np.floor(n * q) - 1) / 2,
    **{
        name: lambda n, q, alpha=alpha, beta=beta: n * q + (alpha + q * (1 - alpha - beta)) - 1
        for name, (alpha, beta) in _CONTINUOUS.items()
    },
    **_DISCRETE,
}

library.define(
    "T part_way(T a, T b, R t)",
    biu="return a;",
    f="""
    const T gap = b - a;
    if (t == 0.5f || !isfinite(gap)) return a * (1 - t) + b * t;
    return t < 0.5f ? a + gap * t : b - gap * (1 - t);
    """,
    c="return a * (1 - t) + b * t;",
)
_COUNT_NUMBERS = Map(
    "count_numbers",
    "raw T rows, int64 length",
    "int64 z",
    """
    z = 0;
    for (long high = length; z < high;) {
        const long middle = (z + high) >> 1;
        if (is_nan<T>(load<T>(rows, i * length + middle))) high = middle;
        else z = middle + 1;
    }
    """,
)
# The tables have a line for each quantile. A row reads the column `own`, or else its own number.
_READ = Map(
    "read_quantiles",
    "raw A rows, int64 count, int64 length, int64 skips_nan, "
    "raw int64 places, raw W parts, int64 columns, int64 own",
    "T z",
    """
    const long row = i % count, entry = i / count * columns + (own < 0 ? row : own);
    const long last = (row + 1) * length - 1, at = row * length + places[entry];
    #define AT(k) cast<T, A>(load<A>(rows, k))
    if (!skips_nan && is_nan<T>(AT(last))) z = AT(last);
    else if (parts[entry] == 0) z = AT(at);
    else z = part_way<T>(AT(at), AT(at + 1), parts[entry]);
    """,
)


def median(
    a: Any,
    axis: Any = None,
    out: ndarray | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> ndarray:
    """The middle element along the axes, or the mean of the middle two."""
    return _quantiles(asarray(a), axis, out, keepdims, skips_nan=False)


def nanmedian(
    a: Any,
    axis: Any = None,
    out: ndarray | None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> ndarray:
    """The median of the elements that are not NaN."""
    return _quantiles(asarray(a), axis, out, keepdims, skips_nan=True)


def _routine(name: str, whole: int, skips_nan: bool) -> Any:
    def routine(
        a: Any,
        q: Any,
        axis: Any = None,
        out: ndarray | None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> ndarray:
        a = asarray(a)
        if a.dtype.kind == "c":
            raise TypeError(f"{name} needs real numbers, not {a.dtype}")
        if method not in _POSITIONS:
            raise ValueError(f"method must be one of {sorted(_POSITIONS)}, not {method!r}")
        q = q if type(q) in (int, float) else asnumpy(q)
        if not np.all((q >= 0) & (q <= whole)):
            raise ValueError(f"{name} needs q in the range [0, {whole}], not {q}")
        at_ends = (method, whole) == ("linear", 1) and np.result_type(q).kind in "iu"
        dtype = a.dtype if at_ends or method in _DISCRETE else np.result_type(a.dtype, q / whole)
        if np.result_type(q) in (np.float16, np.float32):
            q = q.astype(str)  # So that 0.4 of five steps is two, and no more.
        q = np.asarray(q, np.float64) / whole
        return _quantiles(a, axis, out, keepdims, skips_nan, q, method, dtype)

    routine.__name__ = routine.__qualname__ = name
    routine.__doc__ = (
        f"The values that lie `q` of the way, from 0 to {whole}, through the sorted elements"
        f"{' that are not NaN' if skips_nan else ''}."
    )
    return routine


quantile, nanquantile = _routine("quantile", 1, False), _routine("nanquantile", 1, True)
percentile, nanpercentile = _routine("percentile", 100, False), _routine("nanpercentile", 100, True)


def _quantiles(
    a: ndarray,
    axis: Any,
    out: ndarray | None,
    keepdims: bool,
    skips_nan: bool,
    q: Any = 0.5,
    method: str = "linear",
    dtype: Any = None,
) -> ndarray:
    here = a._context
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    kept = [k for k in range(a.ndim) if k not in axes]
    count, length = (math.prod(a.shape[k] for k in part) for part in (kept, axes))
    rest = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    shape = (*np.shape(q), *rest)
    if out is not None and context_among("a quantile", [a, out]) and out.shape != shape:
        raise ValueError(f"out must have the shape {shape}, not {out.shape}")
    dtype = here.implied(np.result_type(a.dtype, q) if dtype is None else dtype)

    if length:
        rows = sorted_rows(a.transpose(*kept, *axes).reshape(count, length))
        result = _read(rows, np.ravel(q), method, skips_nan, dtype).reshape(shape)
    elif dtype.kind in "fc":
        result = cp.full(shape, np.nan, dtype, device=here)
    else:
        raise ValueError(f"the method {method!r} cannot choose among no elements of {dtype}")
    if out is None:
        return result
    if not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"out cannot be {out.dtype}, since the result is {dtype}")
    copying.assign(out, result)
    return out


def _read(rows: ndarray, q: Any, method: str, skips_nan: bool, dtype: Any) -> ndarray:
    here, (count, length) = rows._context, rows.shape
    lengths: Any = np.array([length])
    own: Any = 0
    if skips_nan and rows.dtype.kind in "fc":
        # A column for each length that a row could have, or for each row if those are fewer.
        own = _COUNT_NUMBERS(rows, length, shape=(count,))
        lengths, own = (np.arange(length + 1), own) if length < count else (own.get(), -1)
    position = _POSITIONS[method](lengths, q[:, None])
    parts, places = np.modf(np.clip(position, 0, np.maximum(lengths - 1, 0)))
    tables = asarray(places, np.int64, device=here), asarray(parts, here.widest_float, device=here)
    sizes = (count, length, int(skips_nan))
    return _READ(rows, *sizes, *tables, len(lengths), own, T=dtype, shape=(len(q), count))
