"""Special functions, and the windows of signal processing."""

import math
from typing import Any

import numpy as np

from ringway.array._base import context
from ringway.array._kernels.library import define
from ringway.array._kernels.map import Map
from ringway.array._math.operands import common_dtype

__all__ = ["bartlett", "blackman", "hamming", "hanning", "i0", "kaiser", "sinc"]

define(
    "T cardinal_sine(T x)",
    f="return x == 0 ? 1 : sinpi(x) / x / pi<T>();",
    c="""
    x *= pi<R>();
    return all(x == 0) ? one<T>() : complex_divide<T>(complex_sin<T>(x), x);""",
)
# The power series up to 20, and beyond that the asymptotic one. All their terms are positive.
define(
    "T bessel_i0(T x)",
    f="""
    x = fabs(x);
    if (!isfinite(x)) return x;
    T sum = 1, term = 1;
    for (int k = 1; k < 40 && sum + term != sum; k++) {
        term *= x <= 20 ? x * x / (4 * k * k) : (2 * k - 1) * (2 * k - 1) / (8 * k * x);
        sum += term;
    }
    if (x <= 20) return sum;
    const T root = exp(x / 2);
    return isinf(root) ? root : sum / sqrt(2 * pi<T>() * x) * root * root;""",
)
_SINC = Map("sinc", "T x", "T z", "z = cardinal_sine<T>(x);")
_I0 = Map("i0", "T x", "T z", "z = bessel_i0<T>(x);")


def sinc(x: Any) -> Any:
    """sin(pi x) / (pi x), which is 1 at zero."""
    return _SINC(x, T=common_dtype("sinc", x, 1.0), order="K")


def i0(x: Any) -> Any:
    """The modified Bessel function of the first kind, of order 0."""
    dtype = common_dtype("i0", x, 1.0)
    if dtype.kind == "c":
        raise TypeError(f"i0 needs real numbers, not {dtype}")
    return _I0(x, T=dtype, order="K")


def _shape(name: str, parameters: str, code: str) -> Map:
    """`x` goes from -1 to 1."""
    body = f"const T x = (2 * i - span) / span; z = span == 0 ? 1 : {code};"
    return Map(name, f"T span, {parameters}", "T z", body)


_COSINES = _shape("cosines", "T a, T b, T c", "a + b * cospi(x) + c * cospi(2 * x)")
_TRIANGLE = _shape("bartlett", "", "1 - fabs(x)")
_KAISER = _shape(
    "kaiser", "T beta", "bessel_i0<T>(beta * sqrt((1 - x) * (1 + x))) / bessel_i0<T>(beta)"
)


def _window(shape: Map, M: float, *parameters: float) -> Any:
    here = context.current()
    length = math.ceil(M - 0.5) if M >= 1 else 0
    return shape(M - 1, *parameters, shape=(length,), context=here, T=here.implied(np.float64))


def bartlett(M: float) -> Any:
    """A triangular window of M points."""
    return _window(_TRIANGLE, M)


def blackman(M: float) -> Any:
    """The Blackman window of M points."""
    return _window(_COSINES, M, 0.42, 0.5, 0.08)


def hamming(M: float) -> Any:
    """The Hamming window of M points."""
    return _window(_COSINES, M, 0.54, 0.46, 0)


def hanning(M: float) -> Any:
    """The Hann window of M points."""
    return _window(_COSINES, M, 0.5, 0.5, 0)


def kaiser(M: float, beta: float) -> Any:
    """The Kaiser window of M points, which narrows as `beta` grows."""
    return _window(_KAISER, M, beta)
