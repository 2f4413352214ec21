"""Older spellings of what ufuncs do."""

from typing import Any

from ringway import array as cp
from ringway.array._base.ndarray import ndarray


def rsqrt(x: Any, /, out: ndarray | None = None, *, dtype: Any = None) -> ndarray:
    """1 / sqrt(x)."""
    root = cp.sqrt(x, dtype=dtype)
    return cp.divide(1, root, out=root if out is None else out)


def scatter_add(a: ndarray, slices: Any, value: Any) -> None:
    """`a[slices] += value`, once for each time that an index occurs."""
    cp.add.at(a, slices, value)


def scatter_max(a: ndarray, slices: Any, value: Any) -> None:
    """Raise `a[slices]` to the largest value that each index is given."""
    cp.maximum.at(a, slices, value)


def scatter_min(a: ndarray, slices: Any, value: Any) -> None:
    """Lower `a[slices]` to the least value that each index is given."""
    cp.minimum.at(a, slices, value)
