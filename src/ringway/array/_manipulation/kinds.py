"""Get an array in a certain order or dtype, or copy into one."""

from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import array, asarray
from ringway.array._indexing import masks, selecting
from ringway.array._manipulation.joining import refuse_unless_castable

_REQUIREMENTS = {
    "C": ("C_CONTIGUOUS", "CONTIGUOUS"),
    "F": ("F_CONTIGUOUS", "FORTRAN"),
    "O": ("OWNDATA",),
    "A": ("ALIGNED",),
    "W": ("WRITEABLE",),
    "E": ("ENSUREARRAY",),
}
_LETTERS = {name: letter for letter, names in _REQUIREMENTS.items() for name in (letter, *names)}

asanyarray = asarray


def ascontiguousarray(a: Any, dtype: Any = None) -> ndarray:
    """`a` in C's order, with at least one dimension."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: Any, dtype: Any = None) -> ndarray:
    """`a` in Fortran's order, with at least one dimension."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


def asfarray(a: Any, dtype: Any = float) -> ndarray:
    """`a` as floats or complex numbers."""
    return asarray(a, dtype if np.dtype(dtype).kind in "fc" else float)


def asarray_chkfinite(a: Any, dtype: Any = None, order: str | None = None) -> ndarray:
    """As `asarray`, but an infinity or a NaN is refused."""
    a = asarray(a, dtype, order)
    if a.dtype.kind in "fc" and not cp.isfinite(a).all():
        raise ValueError("the array must not contain infinities or NaNs")
    return a


def require(a: Any, dtype: Any = None, requirements: Any = None) -> ndarray:
    """`a`, or a copy that has the dtype and the required flags."""
    named = {name.upper() for name in requirements or ()}
    if unknown := named - _LETTERS.keys():
        raise ValueError(f"requirements must be among {', '.join(_LETTERS)}, not {sorted(unknown)}")
    letters = {_LETTERS[name] for name in named}
    if letters >= {"C", "F"}:
        raise ValueError("an array cannot be required in both C's order and Fortran's")
    result = asarray(a, dtype, next(iter(letters & {"C", "F"}), "A"))
    return result.copy("A") if "O" in letters and not result.flags.owndata else result


def copyto(dst: ndarray, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    """Copy `src`, broadcast, into `dst`, wherever `where` is true. It may be on another device."""
    if not isinstance(dst, ndarray):
        raise TypeError(f"copyto needs an array on the device as dst, not {type(dst).__name__}")
    if type(src) in (bool, int, float, complex):
        own = np.result_type(dst.dtype, src)
    else:
        src = src if isinstance(src, np.generic) else asarray(src, device=dst._context)
        own = src.dtype
    refuse_unless_castable(own, dst.dtype, casting)
    if where is None or where is True:
        dst[...] = src
        return
    mask = selecting.beside(dst, where)
    refuse_unless_castable(mask.dtype, np.dtype(bool), "safe")
    masks.assign_where(dst, selecting.lowered(src, dst.ndim), mask)
