"""Whether arrays share memory, and views of it with any strides."""

import types
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway.array._base import layout
from ringway.array._base.ndarray import ndarray, overlap
from ringway.array._creation.transfer import asarray

_EFFORTS: dict[int | str | None, int] = {None: -1, "MAY_SHARE_EXACT": -1, "MAY_SHARE_BOUNDS": 0}


def may_share_memory(a: Any, b: Any, max_work: int | None = None) -> bool:
    """Whether the bytes that two arrays span meet."""
    return shares_memory(a, b, max_work or 0)


def shares_memory(a: Any, b: Any, max_work: int | str | None = None) -> bool:
    """Whether two arrays have a byte in common. `max_work` limits the search, as in NumPy."""
    if not (isinstance(a, ndarray) and isinstance(b, ndarray) and overlap(a, b)):
        return False
    limit: Any = _EFFORTS.get(max_work, max_work)
    # NumPy solves for a common address, and reads nothing at the made-up ones.
    return limit == 0 or np.shares_memory(_outline(a), _outline(b), max_work=limit)


def _outline(a: ndarray) -> Any:
    interface = {
        "version": 3,
        "data": (4096 + a._offset, True),
        "shape": a.shape,
        "strides": a.strides,
        "typestr": a.dtype.str,
    }
    return types.SimpleNamespace(__array_interface__=interface)


def as_strided(x: Any, shape: Any = None, strides: Any = None) -> ndarray:
    """A view with any shape and strides, in bytes, that stays within the array that owns `x`."""
    x = asarray(x)
    if strides is None:
        steps = x._steps if shape is None else layout.dense_steps(layout.checked_shape(shape))
    elif any(stride % x.itemsize for stride in layout.integers(strides)):
        raise ValueError(f"strides must be multiples of the itemsize {x.itemsize}, not {strides}")
    else:
        steps = tuple(stride // x.itemsize for stride in layout.integers(strides))
    shape = x.shape if shape is None else layout.checked_shape(shape)
    if len(shape) != len(steps):
        raise ValueError(f"the shape {shape} needs {len(shape)} strides, not {len(steps)}")
    view, owner = x._view(shape, steps), x if x.base is None else x.base
    (low, high), (first, last) = (
        [a._offset + end for end in a._layout.reach] for a in (view, owner)
    )
    if view.size and (low < first or high > last):
        raise ValueError(
            f"a view of the shape {shape} and the strides {view.strides} would span the bytes "
            f"{low - first} to {high - first} of an array that has {last - first}"
        )
    return view


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> ndarray:
    """A view of every window, with the window's axes last. Like every array, it can be written."""
    x, window = asarray(x), layout.checked_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(axes) != len(window):
        raise ValueError(
            f"the window must have a length for each of {len(axes)} axes, not {window}"
        )
    shape = list(x.shape)
    for k, length in zip(axes, window, strict=True):
        if length > shape[k]:
            raise ValueError(f"a window of {window} does not fit in an array of {x.shape}")
        shape[k] -= length - 1
    return x._view((*shape, *window), (*x._steps, *(x._steps[k] for k in axes)))
