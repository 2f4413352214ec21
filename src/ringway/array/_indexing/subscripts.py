"""`a[key]`, read and written."""

import operator
from typing import Any

import numpy as np

from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._kernels import copying


def read(a: ndarray, key: Any) -> ndarray:
    return basic(a, key if isinstance(key, tuple) else (key,))


def write(a: ndarray, key: Any, value: Any) -> None:
    target = a if key is ... else read(a, key)
    if not isinstance(value, int | float | complex | np.generic):
        dtype = None if isinstance(value, ndarray) else a.dtype
        value = asarray(value, dtype, device=a._context)
        while value.ndim > target.ndim and value.shape[0] == 1:
            value = value[0]
    copying.assign(target, value)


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
