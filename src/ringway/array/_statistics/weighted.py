"""Statistics whose observations may have weights. Checking those waits for the device."""

import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ringway import array as cp
from ringway.array._base import dtypes
from ringway.array._base.context import callers_level
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map
from ringway.array._kernels.reduction import Reduction

_WEIGHTED = Reduction(
    "average",
    "T x, T weight",
    "T sum, T total",
    "both(times<T>(x, weight), weight)",
    "both(a.sum + b.sum, a.total + b.total)",
    "sum = a.sum; total = a.total",
    "both(zero<T>(), zero<T>())",
    "Both",
    """
    typedef struct { T sum, total; } Both;
    static inline Both both(T sum, T total) { const Both made = {sum, total}; return made; }
    """,
    accumulator_bytes=32,
)
# Rounding may carry a coefficient past 1. `clamp` would lose a NaN.
_NORMALISE = Map(
    "corrcoef",
    "T covariance, R row, R column",
    "T z",
    "z = covariance / sqrt(row) / sqrt(column); z = z > 1 ? (T)1 : z < -1 ? (T)-1 : z;",
)


def _beside(a: ndarray, other: Any) -> ndarray:
    return other if isinstance(other, ndarray) else cp.asarray(other, device=a._context)


def average(
    a: Any,
    axis: Any = None,
    weights: Any = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The weighted mean over the given axes, and with `returned`, the sum of the weights too."""
    a = cp.asarray(a)
    if weights is None:
        mean = cp.mean(a, axis, keepdims=keepdims)
        return (mean, cp.full_like(mean, a.size / max(1, mean.size))) if returned else mean
    weights = _aligned(_beside(a, weights), a.shape, axis)
    floor = np.float64 if a.dtype.kind in "biu" else a.dtype
    dtype = a._context.implied(np.result_type(a.dtype, weights.dtype, floor))
    wide = np.promote_types(dtype, np.float32)
    weighted, total = _WEIGHTED(a, weights, axis=axis, keepdims=keepdims, T=wide)
    if not cp.all(total):
        raise ZeroDivisionError("the weights of an average must not sum to zero")
    mean = cp.asarray(weighted / total, dtype)
    return (mean, cp.asarray(total, dtype)) if returned else mean


def _aligned(weights: ndarray, shape: tuple[int, ...], axis: Any) -> ndarray:
    """Weights for the averaged axes alone are given a length of 1 along the others."""
    if weights.shape == shape:
        return weights
    if axis is None:
        raise TypeError(f"average needs an axis for weights of {weights.shape} on {shape}")
    axes = normalize_axis_tuple(axis, len(shape))
    if weights.shape != (wanted := tuple(shape[k] for k in axes)):
        raise ValueError(f"average needs weights of {shape} or {wanted}, not {weights.shape}")
    steps = dict(zip(axes, weights._steps, strict=True))
    return weights._view(shape, tuple(steps.get(k, 0) for k in range(len(shape))))


def _variables(name: str, given: ndarray, rowvar: bool) -> ndarray:
    """One in each row."""
    if given.ndim > 2:
        raise ValueError(f"cov needs at most 2 dimensions in {name}, not {given.ndim}")
    if given.ndim < 2:
        return given.reshape(1, given.size)
    # NumPy takes a single row of `y` for one variable, whatever `rowvar` says.
    return given if rowvar or (name == "y" and len(given) == 1) else given.T


def _weights(name: str, given: Any, x: ndarray) -> ndarray:
    weights = _beside(x, given)
    if weights.shape != x.shape[1:]:
        raise RuntimeError(f"cov needs {name} of the shape {x.shape[1:]}, not {weights.shape}")
    if name == "fweights" and weights.dtype.kind == "f" and cp.any(weights != cp.floor(weights)):
        raise TypeError("cov needs whole numbers as fweights")
    if cp.any(weights < 0):
        raise ValueError(f"cov needs {name} that are not negative")
    return cp.asarray(weights, dtypes.real_of(x.dtype))


def cov(
    a: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> ndarray:
    """The covariances of the rows of `a` and `y`, or without `rowvar`, of their columns."""
    if ddof is not None and ddof != int(ddof):
        raise ValueError(f"cov needs an integer as ddof, not {ddof}")
    ddof = int(not bias) if ddof is None else int(ddof)
    parts = [_variables("a", cp.asarray(a), rowvar)]
    here = parts[0]._context
    parts += [] if y is None else [_variables("y", _beside(parts[0], y), rowvar)]
    dtype = here.dtype(dtype, np.result_type(np.float64, *(part.dtype for part in parts)))
    if dtype.kind not in "fc":
        raise TypeError(f"cov needs a floating dtype, not {dtype}")
    parts = [cp.asarray(part, np.promote_types(dtype, np.float32)) for part in parts]
    x = parts[0] if y is None else cp.concatenate(parts)

    frequency = None if fweights is None else _weights("fweights", fweights, x)
    trust = None if aweights is None else _weights("aweights", aweights, x)
    weights = frequency if trust is None else trust if frequency is None else frequency * trust
    centred = x - average(x, 1, weights, keepdims=True)
    if weights is None:
        freedom = float(x.shape[1] - ddof)
    else:
        total = float(weights.sum())
        freedom = total - ddof * (1 if trust is None else float((weights * trust).sum()) / total)
    if freedom <= 0:
        warnings.warn(
            "Degrees of freedom <= 0 for slice", RuntimeWarning, stacklevel=callers_level()
        )
    other = centred if weights is None else centred * weights
    products = centred @ other.conj().T
    return cp.asarray(products / max(freedom, 0.0), dtype).squeeze()


def corrcoef(
    a: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: Any = None,
    ddof: Any = None,
    *,
    dtype: Any = None,
) -> ndarray:
    """Pearson's correlation coefficients of the variables that `cov` takes."""
    if bias is not None or ddof is not None:
        warnings.warn("bias and ddof have no effect on corrcoef", DeprecationWarning, stacklevel=2)
    covariances = cov(a, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    variances = covariances.diagonal().real
    return _NORMALISE(covariances, variances[:, None], variances)
