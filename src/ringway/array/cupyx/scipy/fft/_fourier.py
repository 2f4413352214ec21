"""SciPy's transforms.

`overwrite_x` and `workers` only permit: the input is always kept, and the whole device is used.
"""

import operator
from typing import Any

from ringway.array._base.ndarray import ndarray
from ringway.array.fft import _plans
from ringway.array.fft._axes import fourier, one


def next_fast_len(target: int, real: bool = False) -> int:
    """The least length from `target` on with no factor above 7. Real transforms have the same."""
    if operator.index(target) < 0:
        raise ValueError(f"target must be at least 0, not {target}")
    return _plans.fast_length(int(target)) if target else 0


def _fourier(kind: str, inverse: bool, x: Any, s: Any, axes: Any, norm: Any, plan: Any) -> ndarray:
    if plan is not None:
        raise NotImplementedError(
            f"plan must be None, as plans are made and kept unasked, not {plan!r}"
        )
    return fourier(kind, inverse, x, s, axes, norm, unique=True)


def fft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The discrete Fourier transform, along one axis."""
    return _fourier("complex", False, x, *one(n, axis), norm, plan)


def fft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The discrete Fourier transform, over two axes."""
    return _fourier("complex", False, x, s, axes, norm, plan)


def fftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The discrete Fourier transform, over several axes."""
    return _fourier("complex", False, x, s, axes, norm, plan)


def ifft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `fft`, along one axis."""
    return _fourier("complex", True, x, *one(n, axis), norm, plan)


def ifft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `fft2`, over two axes."""
    return _fourier("complex", True, x, s, axes, norm, plan)


def ifftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `fftn`, over several axes."""
    return _fourier("complex", True, x, s, axes, norm, plan)


def rfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, along one axis."""
    return _fourier("real", False, x, *one(n, axis), norm, plan)


def rfft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, over two axes."""
    return _fourier("real", False, x, s, axes, norm, plan)


def rfftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, over several axes."""
    return _fourier("real", False, x, s, axes, norm, plan)


def irfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `rfft`, along one axis."""
    return _fourier("hermitian", True, x, *one(n, axis), norm, plan)


def irfft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `rfft2`, over two axes."""
    return _fourier("hermitian", True, x, s, axes, norm, plan)


def irfftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `rfftn`, over several axes."""
    return _fourier("hermitian", True, x, s, axes, norm, plan)


def hfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The real transform of a Hermitian signal, from its first half, along one axis."""
    return _fourier("hermitian", False, x, *one(n, axis), norm, plan)


def hfft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The real transform of a Hermitian signal, from its first half, over two axes."""
    return _fourier("hermitian", False, x, s, axes, norm, plan)


def hfftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The real transform of a Hermitian signal, from its first half, over several axes."""
    return _fourier("hermitian", False, x, s, axes, norm, plan)


def ihfft(
    x: Any,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `hfft`, along one axis."""
    return _fourier("real", True, x, *one(n, axis), norm, plan)


def ihfft2(
    x: Any,
    s: Any = None,
    axes: Any = (-2, -1),
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `hfft2`, over two axes."""
    return _fourier("real", True, x, s, axes, norm, plan)


def ihfftn(
    x: Any,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    *,
    plan: Any = None,
) -> ndarray:
    """The inverse of `hfftn`, over several axes."""
    return _fourier("real", True, x, s, axes, norm, plan)
