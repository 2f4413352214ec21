"""Which frequency each point of a transform has."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway import array as cp
from ringway.array._base.device import context_of
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map

_FREQUENCIES = Map(
    "fft_frequencies", "int64 n, int64 turn, F span", "F z", "z = (i < turn ? i : i - n) / span;"
)


def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> ndarray:
    """The frequencies of `fft`, for `n` samples that lie `d` apart."""
    return _frequencies(n, d, dtype, device, real=False)


def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> ndarray:
    """The frequencies of `rfft`, for `n` samples that lie `d` apart."""
    return _frequencies(n, d, dtype, device, real=True)


def _frequencies(n: int, d: Any, dtype: Any, device: Any, real: bool) -> ndarray:
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be an integer of at least 1, not {n!r}")
    here = d._context if device is None and isinstance(d, ndarray) else context_of(device)
    z = cp.empty(n // 2 + 1 if real else n, dtype, device=here)
    if z.dtype.kind != "f":
        raise ValueError(f"dtype must be a real float, not {z.dtype}")
    turn = n + 1 if real else (n + 1) // 2
    return _FREQUENCIES(n, turn, n * d, z, F=np.promote_types(z.dtype, np.float32))


def fftshift(x: Any, axes: Any = None) -> ndarray:
    """Move the frequency 0 to the middle."""
    return _shifted(cp.asarray(x), axes, 1)


def ifftshift(x: Any, axes: Any = None) -> ndarray:
    """Undo `fftshift`."""
    return _shifted(cp.asarray(x), axes, -1)


def _shifted(x: ndarray, axes: Any, sign: int) -> ndarray:
    axes = normalize_axis_tuple(range(x.ndim) if axes is None else axes, x.ndim, None, True)
    return cp.roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes) if axes else x.copy()
