"""Ask about dtypes. Wherever a dtype is expected, an array stands for its own."""

from typing import Any

import numpy as np

from ringway.array._base import context, dtypes
from ringway.array._base.ndarray import ndarray
from ringway.array._creation.transfer import asarray


def _described(value: Any) -> Any:
    return value.dtype if isinstance(value, ndarray) else value


def astype(x: ndarray, dtype: Any, /, *, copy: bool = True, device: Any = None) -> ndarray:
    """`x` with another dtype, and on another device if one is named."""
    if not isinstance(x, ndarray):
        raise TypeError(f"astype needs an array on the device, not {type(x).__name__}")
    return asarray(x, float if dtype is None else dtype, device=device, copy=copy or None)


def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether the rule `casting` allows the conversion, and an array's device has the dtype."""
    if isinstance(from_, ndarray) and np.dtype(to) in dtypes.NARROWER:
        return from_._context.abilities.float64 and np.can_cast(from_.dtype, to, casting)
    return np.can_cast(_described(from_), to, casting)


def common_type(*arrays: ndarray) -> type:
    """The floating-point type that holds them all. Integers count as the default float."""
    found = np.common_type(*(np.empty(0, a.dtype) for a in arrays))
    return arrays[0]._context.implied(found).type if arrays else found


def min_scalar_type(a: Any) -> np.dtype[Any]:
    """The smallest dtype that holds a number. An array's is its own, whatever its values."""
    return a.dtype if isinstance(a, ndarray) else np.min_scalar_type(a)


def finfo(dtype: Any) -> Any:
    """The limits of a floating-point dtype. `float` and `complex` name the device's default."""
    if dtype is float or dtype is complex:
        dtype = context.current().widest_float
    return np.finfo(_described(dtype))


def iinfo(dtype: Any, /) -> Any:
    """The limits of an integer dtype."""
    return np.iinfo(_described(dtype))


def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """The dtype that NumPy's rules of promotion give, or the nearest on the arrays' device."""
    found = np.result_type(*map(_described, arrays_and_dtypes))
    for value in arrays_and_dtypes:
        if isinstance(value, ndarray) and found in dtypes.NARROWER:
            found = value._context.implied(found)
    return found
