"""Write values into chosen elements of an array. Too few values are repeated."""

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ringway import array as cp
from ringway.array._base.layout import Shape
from ringway.array._base.ndarray import ndarray
from ringway.array._indexing import gather, masks, scatter, selecting


def _refuse_unless_array(name: str, a: Any) -> None:
    if not isinstance(a, ndarray):
        raise TypeError(f"{name} writes to an array on the device, not to {type(a).__name__}")


def cycled(a: ndarray, values: Any, shape: Shape) -> ndarray | None:
    """`values` for `a`, repeated until they broadcast to `shape`. None if there are none."""
    values = scatter.fitted(a, values, 0)
    if values.size < 2:
        return values if values.size else None
    return values.reshape(shape) if values.size == math.prod(shape) else cp.resize(values, shape)


def put(a: ndarray, ind: Any, v: Any, mode: str = "wrap") -> None:
    """Write `v` at positions in the flattened array."""
    _refuse_unless_array("put", a)
    selection = selecting.flat(a, gather.bounded(a, ind, a.size, mode))
    if (values := cycled(a, v, selection.anchors.shape)) is not None:
        scatter.assign(selection, values)


def put_along_axis(arr: ndarray, indices: Any, values: Any, axis: int | None) -> None:
    """Write to the elements that `take_along_axis` reads."""
    _refuse_unless_array("put_along_axis", arr)
    indices = selecting.index_array(arr, indices)
    if axis is not None:
        selection = selecting.lanes(arr, indices, normalize_axis_index(axis, arr.ndim))
    elif indices.ndim == 1:
        selection = selecting.flat(arr, indices)
    else:
        raise ValueError(f"with axis=None, indices must have 1 dimension, not {indices.ndim}")
    scatter.assign(selection, values)


def _mask(name: str, a: ndarray, mask: Any) -> ndarray:
    _refuse_unless_array(name, a)
    mask = selecting.beside(a, mask, bool)
    if mask.size != a.size:
        raise ValueError(f"the mask must have the array's {a.size} elements, not {mask.size}")
    return mask.reshape(a.shape)


def putmask(a: ndarray, mask: Any, values: Any) -> None:
    """Where the mask is true, write the value that has the same position."""
    mask = _mask("putmask", a, mask)
    if isinstance(values, ndarray | np.ndarray) and not np.can_cast(values.dtype, a.dtype):
        raise TypeError(f"cannot cast {values.dtype} to {a.dtype} according to the rule 'safe'")
    if (values := cycled(a, values, a.shape)) is not None:
        masks.assign_where(a, values, mask)


def place(arr: ndarray, mask: Any, vals: Any) -> None:
    """Where the mask is true, write the values one after another."""
    mask, vals = _mask("place", arr, mask), scatter.fitted(arr, vals, 0)
    if vals.size == 1:
        masks.assign_where(arr, vals, mask)
    elif (found := masks.flatnonzero(mask)).size:
        if (values := cycled(arr, vals, found.shape)) is None:
            raise ValueError("place needs at least one value")
        scatter.assign(selecting.flat(arr, found)._replace(unique=True), values)


def fill_diagonal(a: ndarray, val: Any, wrap: bool = False) -> None:
    """Write along the main diagonal. With `wrap`, it starts again further down a tall matrix."""
    _refuse_unless_array("fill_diagonal", a)
    if a.ndim < 2 or (a.ndim > 2 and len({*a.shape}) > 1):
        raise ValueError(f"fill_diagonal needs a matrix, or axes of one length, not {a.shape}")
    if wrap and a.ndim == 2:
        a.flat[:: a.shape[1] + 1] = val
    else:
        a._view((min(a.shape),), (sum(a._steps),)).flat = val
