"""Sums of exponentials, which are shifted by their largest term so that none overflows."""

from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels.map import Map
from ringway.array._math.arithmetic import sign
from ringway.array._math.exponents import log
from ringway.array._math.operands import arrays

_SHIFT = "(isfinite(top) ? top : (T)0)"
_COUNTED = Map("counted_terms", "T x, T b", "T z", "z = b == 0 ? -INFINITY : x;")
_TERM = Map("shifted_exp", "T x, T top", "T z", f"z = exp(x - {_SHIFT});", vectors=True)
_SHARE = Map("share", "T x, T top", "T z", "z = exp(x - top);", vectors=True)
_LOG = Map("shifted_log", "T sum, T top", "T z", f"z = log(sum) + {_SHIFT};", vectors=True)
_LOG_SHARE = Map(
    "log_share", "T x, T top, T log_sum", "T z", f"z = x - {_SHIFT} - log_sum;", vectors=True
)


def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b * exp(a))). With `return_sign`, the log of the sum's size, and its sign."""
    if b is None:
        (a,) = _as_floats("logsumexp", a)
    else:
        a, b = _as_floats("logsumexp", a, b)
        a = _COUNTED(a, b)
    top = _top(a, axis)
    terms = _TERM(a, top)
    total = cp.sum(terms if b is None else terms * b, axis, keepdims=keepdims)
    result = _LOG(abs(total) if return_sign else total, top.reshape(total.shape))
    return (result, sign(total)) if return_sign else result


def softmax(x: Any, axis: Any = None) -> ndarray:
    """exp(x) / sum(exp(x))."""
    (x,) = _as_floats("softmax", x)
    terms = _SHARE(x, _top(x, axis))
    terms /= cp.sum(terms, axis, keepdims=True)
    return terms


def log_softmax(x: Any, axis: Any = None) -> ndarray:
    """log(softmax(x)), accurate where that is tiny."""
    (x,) = _as_floats("log_softmax", x)
    top = _top(x, axis)
    return _LOG_SHARE(x, top, log(cp.sum(_TERM(x, top), axis, keepdims=True)))


def _top(a: ndarray, axis: Any) -> ndarray:
    return (cp.max if a.size else cp.sum)(a, axis, keepdims=True)


def _as_floats(name: str, *given: Any) -> list[ndarray]:
    found = arrays(name, *given)
    typed = [a for a, own in zip(found, given, strict=True) if type(own) not in (int, float)]
    dtype = np.result_type(*(a.dtype for a in typed), 1.0)
    if dtype.kind == "c":
        raise TypeError(f"{name} needs real numbers, not {dtype}")
    return [a.astype(a._context.implied(dtype), copy=False) for a in found]
