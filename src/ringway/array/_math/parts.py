"""The parts of complex numbers."""

from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray

__all__ = ["angle", "imag", "real", "real_if_close"]


def real(val: Any) -> ndarray:
    """The real parts, as a view."""
    return cp.asarray(val).real


def imag(val: Any) -> ndarray:
    """The imaginary parts: a view of complex numbers, and zeros for others."""
    return cp.asarray(val).imag


def angle(z: Any, deg: bool = False) -> Any:
    """The angle from the positive real axis, in radians or in degrees."""
    z = cp.asarray(z)
    radians = cp.arctan2(z.imag if z.dtype.kind == "c" else 0, z.real)
    return cp.degrees(radians, radians) if deg else radians


def real_if_close(a: Any, tol: float = 100) -> ndarray:
    """The real parts if every imaginary one is below `tol`, which above 1 counts epsilons."""
    a = cp.asarray(a)
    if a.dtype.kind != "c":
        return a
    bound = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return a.real if (abs(a.imag) < bound).all() else a
