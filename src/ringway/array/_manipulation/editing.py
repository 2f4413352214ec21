"""Copies of an array with slices added or removed."""

from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._indexing import gather, selecting
from ringway.array._manipulation.joining import concatenate


def append(arr: Any, values: Any, axis: int | None = None) -> ndarray:
    """`arr` and then `values`, along an axis or both flattened."""
    return concatenate((arr, values), axis)


def delete(arr: Any, indices: Any, axis: int | None = None) -> ndarray:
    """Without the slices that an index, a slice, an index array or a mask selects."""
    arr = asarray(arr) if axis is not None else asarray(arr).reshape(-1)
    axis = normalize_axis_index(axis or 0, arr.ndim)
    length, before = arr.shape[axis], (slice(None),) * axis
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
