"""Count the values that fall in each bin."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays
from ringway.array._sorting.searching import common, is_rising
from ringway.array._sorting.tally import tally

# Adds one dimension to a bin's flat number. A guess that assumes even edges is checked against the
# edges themselves, so rounding never moves a value. The last bin includes its right edge.
_BIN = Map(
    "bin_number",
    "int64 before, T x, raw T edges, int64 bins, int64 outside",
    "int64 z",
    """
    #define EDGE(k) load<T>(edges, k)
    z = outside;
    if (before != outside && bins > 0 && x >= EDGE(0) && x <= EDGE(bins)) {
        const float part = ((float)x - (float)EDGE(0)) / ((float)EDGE(bins) - (float)EDGE(0));
        long low = part > 0 && part <= 1 ? min((long)(part * bins), bins - 1) : 0;
        if (x < EDGE(low) || x >= EDGE(low + 1)) {
            low = 0;
            for (long left = bins; left > 1; left -= left >> 1)
                low += (left >> 1) & -(long)(x >= EDGE(low + (left >> 1)));
        }
        z = before * bins + low;
    }
    """,
)


def bincount(x: Any, weights: Any = None, minlength: int | None = None) -> ndarray:
    """How often each integer from 0 occurs, or the sum of its weights."""
    x, weights = _with_weights("bincount", x, weights)
    if x.ndim != 1:
        raise ValueError(f"bincount needs an array of one dimension, not of shape {x.shape}")
    if x.dtype.kind not in "biu":
        raise TypeError(f"bincount needs integers, not {x.dtype}")
    if weights is not None:
        if weights.dtype.kind == "c":
            raise TypeError(f"bincount needs real weights, not {weights.dtype}")
        weights = copying.dense(weights, x._context.implied(np.float64))
    if (minlength := operator.index(minlength or 0)) < 0:
        raise ValueError(f"minlength must not be negative, but is {minlength}")
    if not x.size:
        return cp.zeros(minlength, np.int64, device=x._context)
    least, most = map(int, _extremes(x))
    if least < 0:
        raise ValueError(f"bincount needs integers that are not negative, but was given {least}")
    return tally(x, max(minlength, most + 1), weights)


def histogram(
    x: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[ndarray, ndarray]:
    """The count in each bin, and the edges. `bins` is a number of even bins, or their edges.

    As in CuPy, sums of weights are int64, float64 or complex128, however narrow the weights are.
    """
    x, weights = _with_weights("histogram", x, weights)
    edges = _edges(x, bins, range)
    counts = _counted([x], [edges], weights)
    return (_density(counts, [edges]) if density else counts), edges


def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: bool = False
) -> tuple[ndarray, list[ndarray]]:
    """A histogram of points: the rows of an array, or a list of each dimension's coordinates."""
    points = asarray(sample)
    if points.ndim not in (1, 2):
        raise ValueError(f"histogramdd needs a sample of one or two dimensions, not {points.shape}")
    if points.ndim == 1:
        points = points[None]
    elif hasattr(sample, "shape"):
        points = points.T
    count = len(points)
    bins = [bins] * count if _is_count(bins) else bins
    range = [None] * count if range is None else range
    for name, given in (("bins", bins), ("range", range)):
        if len(given) != count:
            raise ValueError(f"{name} needs an entry for each of {count} axes, not {len(given)}")
    _, weights = _with_weights("histogramdd", points[0], weights)
    edges = [_edges(*each, joint=True) for each in zip(points, bins, range, strict=True)]
    counts = _counted(list(points), edges, weights)
    if density:
        return _density(counts, edges), edges
    return copying.dense(counts, points._context.implied(np.result_type(counts.dtype, "d"))), edges


def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, weights: Any = None, density: Any = None
) -> tuple[ndarray, ndarray, ndarray]:
    """A histogram of points in a plane, and its edges along each axis."""
    if not _is_count(bins) and len(bins) != 2:
        bins = [bins, bins]
    counts, edges = histogramdd(arrays("histogram2d", x, y), bins, range, weights, density)
    return counts, edges[0], edges[1]


def _with_weights(name: str, x: Any, weights: Any) -> tuple[ndarray, ndarray | None]:
    if weights is None:
        return asarray(x), None
    x, weights = arrays(name, x, weights)
    if weights.shape != x.shape:
        raise ValueError(f"{name} needs weights of the shape {x.shape}, not {weights.shape}")
    return x, weights


def _extremes(x: ndarray) -> Any:
    return asarray([cp.min(x), cp.max(x)]).get()


def _is_count(bins: Any) -> bool:
    if isinstance(bins, str):
        raise NotImplementedError(f"bins must be a number or an array of edges, not {bins!r}")
    return not hasattr(bins, "__len__") or getattr(bins, "ndim", None) == 0


def _edges(x: ndarray, bins: Any, span: Any, joint: bool = False) -> ndarray:
    """NumPy spaces even edges, from the two ends alone. It types a `joint` histogram's by those."""
    if x.dtype.kind == "c":
        raise TypeError(f"a histogram needs real numbers, not {x.dtype}")
    if not _is_count(bins):
        x, edges = arrays("histogram", x, bins)
        if edges.ndim != 1 or not edges.size:
            raise ValueError(f"the edges of bins must lie in one dimension, not in {edges.shape}")
        if not is_rising(edges):
            raise ValueError("the edges of bins must increase monotonically")
        return edges
    ends = _extremes(x) if span is None and x.size else np.empty(0, x.dtype)
    if span is not None:
        span = [end.get()[()] if isinstance(end, ndarray) else end for end in span]
    bins = operator.index(bins)
    if joint:
        return asarray(np.histogramdd(ends[:, None], bins, [span])[1][0], device=x._context)
    return asarray(np.histogram_bin_edges(ends, bins, span), device=x._context)


def _counted(
    coordinates: Sequence[ndarray], edges: Sequence[ndarray], weights: ndarray | None
) -> ndarray:
    shape = tuple(own.size - 1 for own in edges)
    outside = math.prod(shape)
    numbers: Any = 0
    for x, own in zip(coordinates, edges, strict=True):
        dtype = common(x, own)
        numbers = _BIN(numbers, x, copying.dense(own, dtype), own.size - 1, outside, T=dtype)
    if weights is not None:
        widest = {"f": np.float64, "c": np.complex128}.get(weights.dtype.kind, np.int64)
        weights = copying.dense(weights, weights._context.implied(widest)).ravel()
    counts = tally(numbers.ravel(), outside + 1, weights)
    return counts[:outside].reshape(shape)


def _density(counts: ndarray, edges: Sequence[ndarray]) -> ndarray:
    result = counts / cp.sum(counts)
    for later, own in enumerate(reversed(edges)):
        result /= (own[1:] - own[:-1]).reshape(-1, *[1] * later)
    return result
