"""Products of matrices and tensors."""

from ringway.array._products.matrices import matmul, matvec, vecdot, vecmat

__all__ = ["matmul", "matvec", "vecdot", "vecmat"]
