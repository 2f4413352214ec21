"""Copies of an array with slices added or removed."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ringway import array as cp
from ringway.array._base.ndarray import blank, ndarray
from ringway.array._creation.transfer import array, arrays_in, asarray
from ringway.array._indexing import gather, selecting
from ringway.array._manipulation.joining import concatenate
from ringway.array._manipulation.views import moveaxis


def append(arr: Any, values: Any, axis: int | None = None) -> ndarray:
    """`arr` and then `values`, along an axis or both flattened."""
    return concatenate((arr, values), axis)


def _along(arr: Any, axis: int | None) -> tuple[ndarray, int, tuple[slice, ...]]:
    """The array, the axis, and the start of a key that indexes it."""
    arr = asarray(arr) if axis is not None else asarray(arr).reshape(-1)
    axis = normalize_axis_index(axis or 0, arr.ndim)
    return arr, axis, (slice(None),) * axis


def delete(arr: Any, indices: Any, axis: int | None = None) -> ndarray:
    """Without the slices that an index, a slice, an index array or a mask selects."""
    arr, axis, before = _along(arr, axis)
    length = arr.shape[axis]
    if type(indices) is int and -length <= indices < length:
        indices = slice(indices, indices + 1 or None)
    if isinstance(indices, slice) and (run := range(length)[indices]) and run.step == 1:
        return concatenate([arr[*before, : run.start], arr[*before, run.stop :]], axis)
    if not isinstance(indices, slice):
        given, indices = indices, selecting.index_array(arr, indices)
        if indices.dtype.kind != "b":
            indices = gather.bounded(arr, given, length, "raise")
        elif indices.shape != (length,):
            raise ValueError(f"a mask must have the shape {(length,)}, not {indices.shape}")
    kept = cp.ones(length, bool, device=arr._context)
    kept[indices] = False
    return arr[*before, kept]


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> ndarray:
    """With `values` before the slices that an index, a slice, an index array or a mask selects."""
    arr, axis, before = _along(arr, axis)
    length, values = arr.shape[axis], selecting.beside(arr, values, arr.dtype)
    obj = range(length)[obj] if isinstance(obj, slice) else obj
    xp: Any = np if next(arrays_in(obj), None) is None else cp
    places = xp.asarray(obj)
    if places.ndim > 1 or (places.dtype.kind == "b" and not places.ndim):
        raise ValueError(f"insert needs an index or a vector of them, not the shape {places.shape}")
    places = xp.flatnonzero(places) if places.dtype.kind == "b" else places
    if places.size:
        if places.dtype.kind not in "iu":
            raise IndexError(f"insert needs integers as indices, not {places.dtype}")
        for index in (int(places.min()), int(places.max())):
            if not -length <= index <= length:
                raise IndexError(f"index {index} is out of bounds for axis {axis} of size {length}")
    if places.size == 1:
        values = array(values, copy=None, ndmin=arr.ndim)
        values = values if places.ndim else moveaxis(values, 0, axis)
        shape = (*arr.shape[:axis], values.shape[axis], *arr.shape[axis + 1 :])
        parts = [arr[*before, :index], selecting.spread(values, shape), arr[*before, index:]]
        return concatenate(parts, axis)
    # Each new slice is pushed along by those that go before it.
    places = places.astype(np.int64)
    places += length * (places < 0)
    places += xp.argsort(xp.argsort(places, kind="stable"))
    shape = (*arr.shape[:axis], length + len(places), *arr.shape[axis + 1 :])
    result, old = (
        blank(arr._context, shape, arr.dtype),
        cp.ones(shape[axis], bool, device=arr.device),
    )
    old[places] = False
    result[*before, places] = values
    result[*before, old] = arr
    return result


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> ndarray:
    """A view without the slices of zeros at the front, the back or both, of some axes or all."""
    filt, trim = asarray(filt), trim.lower()
    if trim not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    key = [slice(None)] * filt.ndim
    for k in range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim):
        others = tuple(other for other in range(filt.ndim) if other != k)
        found = cp.flatnonzero(filt.any(axis=others) if others else filt)
        first, last = found[[0, -1]].tolist() if found.size else (len(found), -1)
        key[k] = slice(first if "f" in trim else 0, last + 1 if "b" in trim or last < 0 else None)
    return filt[tuple(key)]
