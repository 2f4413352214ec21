"""NumPy's transforms. `n` or `s` pads the input with zeros, or cuts it short."""

from typing import Any

from ringway.array._base.ndarray import ndarray
from ringway.array.fft._axes import fourier, one


def fft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The discrete Fourier transform, along one axis."""
    return fourier("complex", False, a, *one(n, axis), norm, out)


def fft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
) -> ndarray:
    """The discrete Fourier transform, over two axes."""
    return fourier("complex", False, a, s, axes, norm, out)


def fftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None
) -> ndarray:
    """The discrete Fourier transform, over several axes."""
    return fourier("complex", False, a, s, axes, norm, out)


def ifft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `fft`, along one axis."""
    return fourier("complex", True, a, *one(n, axis), norm, out)


def ifft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `fft2`, over two axes."""
    return fourier("complex", True, a, s, axes, norm, out)


def ifftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `fftn`, over several axes."""
    return fourier("complex", True, a, s, axes, norm, out)


def rfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, along one axis."""
    return fourier("real", False, a, *one(n, axis), norm, out)


def rfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, over two axes."""
    return fourier("real", False, a, s, axes, norm, out)


def rfftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None
) -> ndarray:
    """The transform of real numbers, without the negative frequencies, over several axes."""
    return fourier("real", False, a, s, axes, norm, out)


def irfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `rfft`, along one axis."""
    return fourier("hermitian", True, a, *one(n, axis), norm, out)


def irfft2(
    a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `rfft2`, over two axes."""
    return fourier("hermitian", True, a, s, axes, norm, out)


def irfftn(
    a: Any, s: Any = None, axes: Any = None, norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `rfftn`, over several axes."""
    return fourier("hermitian", True, a, s, axes, norm, out)


def hfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The real transform of a Hermitian signal, from its first half, along one axis."""
    return fourier("hermitian", False, a, *one(n, axis), norm, out)


def ihfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> ndarray:
    """The inverse of `hfft`, along one axis."""
    return fourier("real", True, a, *one(n, axis), norm, out)
