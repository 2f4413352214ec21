"""Ufuncs, and the routines that are built on them alone."""

from ringway.array._math.arithmetic import add, exp, multiply
from ringway.array._math.ufunc import ufunc

__all__ = ["add", "exp", "multiply", "ufunc"]
