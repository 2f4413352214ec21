"""Names that NumPy 2 has dropped and CuPy keeps."""

import numpy as np

from ringway.array._math.calculus import trapezoid as trapz

__all__ = [
    "NAN",
    "NINF",
    "NZERO",
    "PINF",
    "PZERO",
    "Inf",
    "Infinity",
    "NaN",
    "cfloat",
    "complex_",
    "float_",
    "infty",
    "singlecomplex",
    "trapz",
]

Inf = Infinity = infty = PINF = np.inf
NINF, PZERO, NZERO = -np.inf, 0.0, -0.0
NAN = NaN = np.nan
float_, singlecomplex = np.float64, np.complex64
complex_ = cfloat = np.complex128
