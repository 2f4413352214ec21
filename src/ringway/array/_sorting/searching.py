"""Find where values belong in a sorted array."""

from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels import copying, library
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays

library.define(
    "bool sorts_before(T a, T b)",
    biu="return a < b;",
    f="return (a < b) | ((b != b) & (a == a));",
    c="""
    const int a_class = 2 * (a.x != a.x) + (a.y != a.y), b_class = 2 * (b.x != b.x) + (b.y != b.y);
    if (a_class != b_class) return a_class < b_class;
    return a.x < b.x || (!(b.x < a.x) && a.y < b.y);
    """,
)
library.define("bool ties(T a, T b)", biuf="return a == b;", c="return a.x == b.x && a.y == b.y;")

# The loop runs as often for every value, so no branch is guessed and no group diverges.
_SEARCH = """
#define AT(k) cast<T, A>(load<A>(a, k))
#define PASSED(k) (right ? !sorts_before<T>(v, AT(k)) : sorts_before<T>(AT(k), v))
long place = 0;
for (long left = n; left > 1; left -= left >> 1) {
    const long middle = place + (left >> 1);
    place += (left >> 1) & -(long)PASSED(middle);
}
place += n && PASSED(place);
"""
_INPUTS = "raw A a, int64 n, T v, int64 right"
_PLACE = Map("searchsorted", _INPUTS, "int64 z", f"{_SEARCH}z = place;")
_FIND = Map(
    "find_sorted",
    f"{_INPUTS}, int64 invert",
    "bool z",
    f"{_SEARCH}z = (place < n && ties<T>(AT(place), v)) != invert;",
)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> ndarray:
    """Where each of `v` would go in `a`, which is sorted, or is once `sorter` has indexed it."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    a, v = arrays("searchsorted", a, v)
    if a.ndim != 1:
        raise ValueError(f"searchsorted needs an array of one dimension, not of shape {a.shape}")
    if sorter is not None:
        a, sorter = arrays("searchsorted", a, sorter)
        if sorter.dtype.kind not in "iu":
            raise TypeError(f"sorter must hold integers, not {sorter.dtype}")
        if sorter.shape != a.shape:
            raise ValueError(f"sorter must have the shape {a.shape}, not {sorter.shape}")
        a = a[sorter]
    return _PLACE(copying.dense(a), a.size, v, int(side == "right"), T=common(a, v))


def digitize(x: Any, bins: Any, right: bool = False) -> ndarray:
    """The number of each value's bin, between edges that rise or fall."""
    x, bins = arrays("digitize", x, bins)
    if "c" in (x.dtype.kind, bins.dtype.kind):
        raise TypeError("digitize needs real numbers, not complex ones")
    side = "left" if right else "right"
    if bins.ndim != 1 or is_rising(bins):
        return searchsorted(bins, x, side)
    if not is_rising(bins[::-1]):
        raise ValueError("bins must be monotonically increasing or decreasing")
    return bins.size - searchsorted(bins[::-1], x, side)


def is_rising(edges: ndarray) -> bool:
    return not cp.any(edges[:-1] > edges[1:])


def found_in(ordered: ndarray, values: ndarray, invert: bool = False) -> ndarray:
    """Whether each value is in a sorted array, which is dense."""
    return _FIND(ordered, ordered.size, values, 0, int(invert), T=common(ordered, values))


def common(a: ndarray, b: ndarray) -> Any:
    return a._context.implied(np.promote_types(a.dtype, b.dtype))
