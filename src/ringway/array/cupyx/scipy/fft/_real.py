"""SciPy's cosine and sine transforms, of the types 1 to 4."""

from typing import Any

from ringway.array._base.ndarray import ndarray
from ringway.array.cupyx.scipy.fft._cosines import trigonometric
from ringway.array.fft._axes import one


def dct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The discrete cosine transform, along one axis."""
    return trigonometric("cos", False, x, type, *one(n, axis), norm, orthogonalize)


def dctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The discrete cosine transform, over several axes."""
    return trigonometric("cos", False, x, type, s, axes, norm, orthogonalize)


def idct(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The inverse of `dct`, along one axis."""
    return trigonometric("cos", True, x, type, *one(n, axis), norm, orthogonalize)


def idctn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The inverse of `dctn`, over several axes."""
    return trigonometric("cos", True, x, type, s, axes, norm, orthogonalize)


def dst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The discrete sine transform, along one axis."""
    return trigonometric("sin", False, x, type, *one(n, axis), norm, orthogonalize)


def dstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The discrete sine transform, over several axes."""
    return trigonometric("sin", False, x, type, s, axes, norm, orthogonalize)


def idst(
    x: Any,
    type: int = 2,
    n: int | None = None,
    axis: int = -1,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The inverse of `dst`, along one axis."""
    return trigonometric("sin", True, x, type, *one(n, axis), norm, orthogonalize)


def idstn(
    x: Any,
    type: int = 2,
    s: Any = None,
    axes: Any = None,
    norm: str | None = None,
    overwrite_x: bool = False,
    workers: int | None = None,
    orthogonalize: bool | None = None,
) -> ndarray:
    """The inverse of `dstn`, over several axes."""
    return trigonometric("sin", True, x, type, s, axes, norm, orthogonalize)
