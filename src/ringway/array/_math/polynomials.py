"""Polynomials, as their coefficients from the highest power down."""

import operator
import warnings
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map
from ringway.array._math.operands import arrays, common_dtype

__all__ = ["polyadd", "polyfit", "polymul", "polysub", "polyval"]

_HORNER = Map(
    "polyval",
    "T x, raw T p, int64 count",
    "T z",
    """
    z = zero<T>();
    for (long k = 0; k < count; k++) z = plus<T>(times<T>(z, x), load<T>(p, k));""",
)


def polyval(p: Any, x: Any) -> Any:
    """The polynomial `p` at `x`."""
    p, x = arrays("polyval", p, x)
    if p.ndim != 1:
        raise ValueError(f"polyval needs coefficients in one dimension, not the shape {p.shape}")
    dtype = common_dtype("polyval", p, x)
    return _HORNER(x, cp.asarray(p, dtype, "C"), p.size, T=dtype, order="K")


def _coefficients(name: str, *given: Any) -> list[ndarray]:
    found = arrays(name, *given)
    for p in found:
        if p.ndim > 1:
            raise ValueError(f"{name} needs coefficients in one dimension, not the shape {p.shape}")
    return [p.reshape(-1) for p in found]


def _aligned(name: str, *given: Any) -> list[ndarray]:
    found = _coefficients(name, *given)
    length = max(map(len, found))
    return [p if len(p) == length else cp.pad(p, (length - len(p), 0)) for p in found]


def polyadd(a1: Any, a2: Any) -> Any:
    """The sum of two polynomials."""
    return cp.add(*_aligned("polyadd", a1, a2))


def polysub(a1: Any, a2: Any) -> Any:
    """The difference of two polynomials."""
    return cp.subtract(*_aligned("polysub", a1, a2))


def polymul(a1: Any, a2: Any) -> Any:
    """The product of two polynomials, without their leading zeros."""
    trimmed = [cp.trim_zeros(p, "f") for p in _coefficients("polymul", a1, a2)]
    a, b = (p if p.size else cp.zeros_like(p, shape=1) for p in trimmed)
    return cp.convolve(a, b)


def polyfit(
    x: Any,
    y: Any,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Any = None,
    cov: bool | str = False,
) -> Any:
    """The polynomial of degree `deg` that fits `y`, or each of its columns, by least squares.

    `full` adds the residuals, the rank, the singular values and `rcond`. `cov` adds the covariance
    of the coefficients, scaled by the residuals unless it is "unscaled".
    """
    from ringway.array import linalg  # It is loaded when first used.

    terms = operator.index(deg) + 1
    x, y, *weights = arrays("polyfit", x, y, *[] if w is None else [w])
    if terms < 1:
        raise ValueError(f"polyfit needs a degree of at least 0, not {deg}")
    if x.ndim != 1 or not x.size or y.ndim > 2 or y.shape[:1] != x.shape:
        raise TypeError(
            "polyfit needs a vector x that is not empty, and a vector or matrix y with as many "
            f"rows, not the shapes {x.shape} and {y.shape}"
        )
    if weights and weights[0].shape != x.shape:
        raise TypeError(f"polyfit needs weights of the shape {x.shape}, not {weights[0].shape}")
    if rcond is None:
        rcond = x.size * float(np.finfo(common_dtype("polyfit", x, 1.0)).eps)
    dtype = common_dtype("polyfit", x, y, np.float64(1))
    powers, columns = cp.vander(x.astype(dtype), terms), y.astype(dtype).reshape(x.size, -1)
    if weights:
        powers *= weights[0][:, None]
        columns *= weights[0][:, None]
    norms = linalg.norm(powers, axis=0)  # Columns of one length are better conditioned.
    powers /= norms
    fit, residuals, rank, singular = linalg.lstsq(powers, columns, rcond)
    fit = (fit / norms[:, None]).reshape(terms, *y.shape[1:])
    if full:
        return fit, residuals, rank, singular, rcond
    if int(rank) < terms:
        warnings.warn("polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=2)
    if not cov:
        return fit
    spread = linalg.inv(powers.T @ powers) / (norms[:, None] * norms)
    spread = spread if y.ndim == 1 else spread[:, :, None]
    if cov == "unscaled":
        return fit, spread
    if x.size <= terms:
        raise ValueError(f"a scaled covariance needs more than {terms} points, not {x.size}")
    return fit, spread * (residuals / (x.size - terms))
