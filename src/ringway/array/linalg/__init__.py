"""Linear algebra on matrices and on stacks of them.

Eigenvalues and the SVD are computed on the host, under RINGWAY_FALLBACK. All else is on the device.
"""

from numpy.linalg import LinAlgError

from ringway.array import _namespace
from ringway.array._manipulation import matrix_transpose
from ringway.array._products import matmul, tensordot, vecdot
from ringway.array.linalg._cholesky import cholesky
from ringway.array.linalg._least_squares import lstsq, matrix_rank, pinv
from ringway.array.linalg._lu import det, inv, slogdet, solve, tensorinv, tensorsolve
from ringway.array.linalg._norms import cond, matrix_norm, norm, vector_norm
from ringway.array.linalg._products import cross, diagonal, matrix_power, outer, trace
from ringway.array.linalg._qr import qr
from ringway.array.linalg._spectral import eig, eigh, eigvals, eigvalsh, svd, svdvals

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]

_namespace.publish(__name__)
