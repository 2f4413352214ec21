"""Products of matrices and tensors."""

from ringway.array._products.einstein import einsum
from ringway.array._products.matrices import matmul, vecdot
from ringway.array._products.tensors import cross, dot, inner, kron, outer, tensordot, trace, vdot

__all__ = [
    "cross",
    "dot",
    "einsum",
    "inner",
    "kron",
    "matmul",
    "outer",
    "tensordot",
    "trace",
    "vdot",
    "vecdot",
]
