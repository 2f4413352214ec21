"""The LU factors themselves, and triangular systems."""

from ringway.array._namespace import publish
from ringway.array.cupyx.scipy.linalg._factors import lu, lu_factor, lu_solve, solve_triangular

__all__ = ["lu", "lu_factor", "lu_solve", "solve_triangular"]

publish(__name__)
