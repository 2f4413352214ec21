"""Arrays with one value throughout, or with none yet."""

from typing import Any

import numpy as np

from ringway.array._base import layout
from ringway.array._base.device import context_of
from ringway.array._base.ndarray import allocate, ndarray
from ringway.array._creation.transfer import asarray


def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    """An array whose values are not set."""
    here, shape = context_of(device), layout.checked_shape(shape)
    steps = layout.dense_steps(shape, layout.axes_in(order, len(shape)))
    return allocate(layout.strided(here, here.dtype(dtype), shape, steps))


def empty_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
) -> ndarray:
    """As `empty`, with the shape, dtype, order and device of `a`."""
    a = asarray(a)
    here = a._context if device is None else context_of(device)
    shape = a.shape if shape is None else layout.checked_shape(shape)
    steps = layout.dense_steps(shape, layout.axes_in(order, len(shape), a._layout))
    return allocate(layout.strided(here, here.dtype(dtype, a.dtype), shape, steps))


def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> ndarray:
    """An array of `fill_value`."""
    if dtype is None:
        like = fill_value if isinstance(fill_value, ndarray) else np.asarray(fill_value)
        dtype = context_of(device).implied(like.dtype)
    return _filled(empty(shape, dtype, order, device=device), fill_value)


def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    """An array of zeros."""
    return _filled(empty(shape, dtype, order, device=device), 0)


def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> ndarray:
    """An array of ones."""
    return _filled(empty(shape, dtype, order, device=device), 1)


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
) -> ndarray:
    """As `empty_like`, filled with `fill_value`."""
    return _filled(empty_like(a, dtype, order, subok, shape, device=device), fill_value)


def zeros_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
) -> ndarray:
    """As `empty_like`, filled with zeros."""
    return _filled(empty_like(a, dtype, order, subok, shape, device=device), 0)


def ones_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: Any = None,
    shape: Any = None,
    *,
    device: Any = None,
) -> ndarray:
    """As `empty_like`, filled with ones."""
    return _filled(empty_like(a, dtype, order, subok, shape, device=device), 1)


def _filled(a: ndarray, value: Any) -> ndarray:
    # Unlike an assignment, this casts any float, even NaN to an integer.
    a[...] = np.array(value).astype(a.dtype)[()] if isinstance(value, float | complex) else value
    return a
