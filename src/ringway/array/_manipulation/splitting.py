"""Split an array into views."""

import itertools
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray
from ringway.array._manipulation.dimensions import ndim
from ringway.array._manipulation.views import moveaxis


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Split at the indices, or into so many parts, of which the first may be longer by one."""
    ary = asarray(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    given = indices_or_sections
    if ndim(given):
        cuts = [0, *(given.tolist() if isinstance(given, ndarray) else given), None]
    elif (count := int(given)) > 0:
        length, longer = divmod(ary.shape[axis], count)
        cuts = [k * length + min(k, longer) for k in range(count + 1)]
    else:
        raise ValueError(f"the number of sections must be positive, not {count}")
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[ndarray]:
    """Split at the indices, or into so many parts of one length."""
    parts = array_split(ary, indices_or_sections, axis)
    if not ndim(indices_or_sections) and parts[0].shape != parts[-1].shape:
        length = sum(part.shape[axis] for part in parts)
        raise ValueError(
            f"an axis of length {length} cannot be split into {len(parts)} equal parts"
        )
    return parts


def _split(name: str, ary: Any, given: Any, least: int, axis: int) -> list[ndarray]:
    if (ary := asarray(ary)).ndim < least:
        raise ValueError(f"{name} needs {least} or more dimensions, not {ary.ndim}")
    return split(ary, given, min(axis, ary.ndim - 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the first axis."""
    return _split("vsplit", ary, indices_or_sections, 2, 0)


def hsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the second axis, or along a vector."""
    return _split("hsplit", ary, indices_or_sections, 1, 1)


def dsplit(ary: Any, indices_or_sections: Any) -> list[ndarray]:
    """`split` along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 3, 2)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[ndarray, ...]:
    """The slices along an axis, without it."""
    return tuple(moveaxis(x, axis, 0))
