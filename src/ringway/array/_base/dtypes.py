"""The dtypes that arrays can have. They are NumPy's own."""

from typing import Any

import numpy as np

DType = np.dtype[Any]

_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
BY_NAME: dict[str, DType] = {name: np.dtype(name) for name in _NAMES}
NARROWER = {BY_NAME["float64"]: BY_NAME["float32"], BY_NAME["complex128"]: BY_NAME["complex64"]}
_CANONICAL = {form: dtype for dtype in BY_NAME.values() for form in (dtype, dtype.newbyteorder())}


class NoFloat64(TypeError):
    """A 64-bit float was asked for by name, on a device that has none."""


def checked(dtype: Any) -> DType:
    """In the host's byte order."""
    try:
        return _CANONICAL[np.dtype(dtype)]
    except KeyError:
        raise TypeError(
            f"an array on a device cannot have the dtype {np.dtype(dtype)}; it holds booleans, "
            "integers, floats of up to 64 bits, or complex numbers"
        ) from None


def real_of(dtype: DType) -> DType:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype
