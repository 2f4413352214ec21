"""Distinct values, and arrays as sets."""

import math
from typing import Any, NamedTuple

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays
from ringway.array._sorting import ordering
from ringway.array._sorting.searching import common, found_in, searchsorted

_DIFFERS = Map(
    "differs",
    "T a, T b, int64 equal_nan",
    "bool z",
    "z = !(ties<T>(a, b) || (equal_nan && is_nan<T>(a) && is_nan<T>(b)));",
)
_RUN_LENGTHS = Map(
    "run_lengths",
    "raw int64 starts, int64 runs, int64 end",
    "int64 z",
    "z = (i + 1 < runs ? starts[i + 1] : end) - starts[i];",
)
_UNSORT = Map("unsort", "int64 origin, int64 rank", "raw int64 z", "z[origin] = rank - 1;")


class UniqueAllResult(NamedTuple):
    values: ndarray
    indices: ndarray
    inverse_indices: ndarray
    counts: ndarray


class UniqueCountsResult(NamedTuple):
    values: ndarray
    counts: ndarray


class UniqueInverseResult(NamedTuple):
    values: ndarray
    inverse_indices: ndarray


def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements, or slices along an axis, in order.

    If asked, also where each first occurs, the indices that rebuild the array, and their counts.
    """
    ar = asarray(ar)
    items = ar.ravel() if axis is None else cp.moveaxis(ar, axis, 0)
    count, width = len(items), math.prod(items.shape[1:])
    if items.ndim > 1:
        columns = list(items.reshape(count, width).T)[::-1]
        order = ordering.order_by(columns or [cp.zeros(count, bool, device=ar.device)])
        items = items[order]
    elif return_index or return_inverse:
        items, order = ordering.with_order(items)
    else:
        items = ordering.sorted_rows(items)
    is_first = _starts_run(items, equal_nan)
    (starts,) = cp.nonzero(is_first)
    results = [items[starts] if axis is None else cp.moveaxis(items[starts], 0, axis)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        results.append(blank(ar._context, ar.shape if axis is None else (count,), np.int64))
        _UNSORT(order, cp.cumsum(is_first), results[-1])
    if return_counts:
        results.append(_RUN_LENGTHS(starts, starts.size, count, shape=starts.shape))
    return tuple(results) if len(results) > 1 else results[0]


def _starts_run(items: ndarray, equal_nan: bool) -> ndarray:
    """Whether each element, or slice, differs from the one before it."""
    result = blank(items._context, items.shape[:1], np.bool_)
    result[:1] = True
    if items.ndim == 1:
        _DIFFERS(items[1:], items[:-1], int(equal_nan), result[1:])
    else:
        differs = _DIFFERS(items[1:], items[:-1], int(equal_nan))
        result[1:] = differs.any(tuple(range(1, items.ndim)))
    return result


def unique_all(x: Any) -> UniqueAllResult:
    """All that `unique` can give. Each NaN is distinct."""
    return UniqueAllResult(*unique(x, True, True, True, equal_nan=False))


def unique_counts(x: Any) -> UniqueCountsResult:
    """The distinct elements, and how often each occurs. Each NaN is distinct."""
    return UniqueCountsResult(*unique(x, return_counts=True, equal_nan=False))


def unique_inverse(x: Any) -> UniqueInverseResult:
    """The distinct elements, and the indices that rebuild the array. Each NaN is distinct."""
    return UniqueInverseResult(*unique(x, return_inverse=True, equal_nan=False))


def unique_values(x: Any) -> ndarray:
    """The distinct elements. Each NaN is distinct."""
    return unique(x, equal_nan=False)


def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> ndarray:
    """Whether each element is among the test elements."""
    element, test_elements = arrays("isin", element, test_elements)
    kinds = {element.dtype.kind, test_elements.dtype.kind}
    if kinds != {"i", "u"} or np.promote_types(element.dtype, test_elements.dtype).kind != "f":
        return found_in(ordering.sort(test_elements, None), element, invert)
    # Floats would merge neighbours. As int64, all that the two dtypes share is not negative.
    element, test_elements = (x.astype(np.int64, copy=False) for x in (element, test_elements))
    found = found_in(ordering.sort(test_elements, None), element) & (element >= 0)
    return ~found if invert else found


def in1d(ar1: Any, ar2: Any, assume_unique: bool = False, invert: bool = False) -> ndarray:
    """`isin`, flattened."""
    return isin(ar1, ar2, assume_unique, invert).ravel()


def intersect1d(
    arr1: Any, arr2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    """The sorted values that are in both arrays, and if asked, where each first occurs in them."""
    a, b = arrays("intersect1d", arr1, arr2)
    dtype = common(a, b)
    if not return_indices:
        a = unique(a)
        return copying.dense(a[isin(a, b)], dtype)
    (a, in_a), (b, in_b) = unique(a, True), ordering.with_order(b.ravel())
    (shared,) = cp.nonzero(found_in(b, a))
    values = copying.dense(a[shared], dtype)
    return values, in_a[shared], in_b[searchsorted(b, values)]


def union1d(arr1: Any, arr2: Any) -> ndarray:
    """The sorted values that are in either array."""
    return unique(cp.concatenate(arrays("union1d", arr1, arr2), axis=None))


def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> ndarray:
    """The values that are only in the first array. They are sorted unless `assume_unique`."""
    a, b = arrays("setdiff1d", ar1, ar2)
    a = a.ravel() if assume_unique else unique(a)
    return a[isin(a, b, invert=True)]


def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> ndarray:
    """The sorted values that are in just one of the arrays."""
    a, b = arrays("setxor1d", ar1, ar2)
    parts = [setdiff1d(a, b, assume_unique), setdiff1d(b, a, assume_unique)]
    return ordering.sort(cp.concatenate(parts))
