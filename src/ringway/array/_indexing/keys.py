"""What the key of `a[key]` selects: a view, or a Selection if it holds arrays."""

import operator
from typing import Any, NamedTuple

import numpy as np

from ringway.array._base.ndarray import blank, ndarray
from ringway.array._indexing import masks, selecting
from ringway.array._indexing.walk import Selection
from ringway.array._kernels import copying

_BASIC = {int, slice, type(None), type(...)}


class Advanced(NamedTuple):
    """What is left of a key when its integers, slices, None and ellipsis have made a view."""

    view: ndarray
    arrays: list[tuple[int, ndarray]]  # Each with the first of the view's axes that it indexes.
    place: int  # Where their common shape goes among the other axes.


def parse(a: ndarray, key: Any) -> ndarray | Advanced:
    key = key if isinstance(key, tuple) else (key,)
    if _BASIC.issuperset(map(type, key)):
        return basic(a, key)
    if len(key) <= a.ndim and all(type(x) is ndarray and x.dtype.kind in "iu" for x in key):
        return Advanced(a, [(axis, selecting.beside(a, x)) for axis, x in enumerate(key)], 0)
    items = [_item(a, item) for item in key]
    if not any(isinstance(item, ndarray) for item in items):
        return basic(a, tuple(items))

    # An array leaves its axes whole in the view, and a mask of no dimensions adds one.
    plain: list[Any] = []
    starts = []
    for item in items:
        if isinstance(item, ndarray):
            starts.append((len(plain), item))
            plain += [slice(None)] * (item.ndim if item.dtype.kind == "b" else 1) or [None]
        else:
            plain.append(item)
    view = basic(a, tuple(plain))
    elided = a.ndim - sum(item is not None and item is not ... for item in plain)
    widths = [elided if item is ... else int(type(item) is not int) for item in plain]
    arrays = []
    for start, item in starts:
        axis = sum(widths[:start])
        if item.dtype.kind == "b":
            item = item if item.ndim else item[None]
            covered = view.shape[axis : axis + item.ndim]
            if any(n not in (0, m) for n, m in zip(item.shape, covered, strict=True)):
                raise IndexError(
                    f"a boolean index must have the shape {covered} of its axes, not {item.shape}"
                )
        arrays.append((axis, item))

    # Beside arrays, integers count as arrays. If anything parts them, their shape goes first.
    picking = [k for k, item in enumerate(items) if isinstance(item, int | ndarray)]
    together = picking[-1] - picking[0] < len(picking)
    return Advanced(view, arrays, arrays[0][0] if together else 0)


def _item(a: ndarray, item: Any) -> Any:
    if type(item) in _BASIC:
        return item
    if hasattr(item, "__index__") and not isinstance(item, bool | np.bool_ | np.ndarray | ndarray):
        return operator.index(item)
    return selecting.index_array(a, item)


def resolved(key: Advanced) -> Selection:
    """This waits for the device once for each mask, whose count is part of the shape."""
    view, kept = key.view, list(range(key.view.ndim))
    picks: list[selecting.Pick] = []
    for axis, item in reversed(key.arrays):
        if item.dtype.kind == "b":
            axes = slice(axis, axis + item.ndim)
            picks.insert(0, selecting.across(view, axes, masks.flatnonzero(item)))
            del kept[axes]
        else:
            picks.insert(0, selecting.along(view, axis, item))
            del kept[axis]
    unique = all(item.dtype.kind == "b" for _, item in key.arrays)
    return selecting.selection(view, picks, kept, key.place, unique)


def selection(a: ndarray, key: Any) -> Selection:
    """For any key, with arrays or without."""
    parsed = parse(a, key)
    if isinstance(parsed, Advanced):
        return resolved(parsed)
    copying.assign(zero := blank(a._context, (), np.int64), 0)
    return Selection(parsed, selecting.spread(zero, parsed.shape), 0, 0, unique=True)


def basic(a: ndarray, key: tuple[Any, ...]) -> ndarray:
    """The view that integers, slices, None and one ellipsis select."""
    used = sum(item is not None and item is not ... for item in key)
    if used > a.ndim:
        raise IndexError(f"too many indices: the array has {a.ndim} dimensions, not {used}")
    if sum(item is ... for item in key) > 1:
        raise IndexError("an index can have only one ellipsis")
    shape: list[int] = []
    steps: list[int] = []
    axis = skip = 0
    for item in key:
        if item is None:
            shape.append(1)
            steps.append(0)
        elif item is ...:
            shape += a.shape[axis : axis + a.ndim - used]
            steps += a._steps[axis : axis + a.ndim - used]
            axis += a.ndim - used
        elif isinstance(item, slice):
            chosen = range(a.shape[axis])[item]
            shape.append(len(chosen))
            steps.append(a._steps[axis] * (chosen.step if len(chosen) > 1 else 1))
            skip += a._steps[axis] * chosen.start if chosen else 0
            axis += 1
        else:
            index, length = operator.index(item), a.shape[axis]
            if not -length <= index < length:
                raise IndexError(
                    f"index {index} is out of bounds for axis {axis} with size {length}"
                )
            skip += a._steps[axis] * (index % length)
            axis += 1
    return a._view((*shape, *a.shape[axis:]), (*steps, *a._steps[axis:]), skip)
