"""`a[key]`, read and written."""

from typing import Any

import numpy as np

from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._indexing import gather, keys, masks, scatter, selecting
from ringway.array._kernels import copying

_NUMBERS = (int, float, complex, np.generic)


def read(a: ndarray, key: Any) -> ndarray:
    parsed = keys.parse(a, key)
    return parsed if isinstance(parsed, ndarray) else gather.gather(keys.resolved(parsed))


def write(a: ndarray, key: Any, value: Any) -> None:
    target = a if key is ... else keys.parse(a, key)
    if not isinstance(value, _NUMBERS):
        value = asarray(value, None if isinstance(value, ndarray) else a.dtype, device=a._context)
    if isinstance(target, ndarray):
        copying.assign(target, selecting.lowered(value, target.ndim))
    elif not _write_through_mask(target, value):
        scatter.assign(keys.resolved(target), value)


def _write_through_mask(key: keys.Advanced, value: Any) -> bool:
    """Where the value is the same for all that one mask selects, nothing need be counted."""
    view, (axis, mask) = key.view, key.arrays[0]
    if len(key.arrays) > 1 or mask.dtype.kind != "b" or not mask.size:
        return False
    after = view.shape[axis + mask.ndim :]
    if isinstance(value, ndarray):
        if value.ndim > len(after) and value.size != 1:
            return False
        value = value.reshape(()) if value.size == 1 else value
        selecting.spread(value, after)
    masks.assign_where(view, value, mask[(..., *[None] * len(after))])
    return True
