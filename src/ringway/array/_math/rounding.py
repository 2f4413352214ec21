"""Rounding."""

from ringway.array._math.ufunc import ufunc

__all__ = ["ceil", "floor", "rint", "trunc"]

rint = ufunc("rint", "The nearest integer, or the even one of two.", vectors=True, fc="rint(x)")
floor = ufunc("floor", "The nearest integer at or below x.", vectors=True, biu="x", f="floor(x)")
ceil = ufunc("ceil", "The nearest integer at or above x.", vectors=True, biu="x", f="ceil(x)")
trunc = ufunc("trunc", "The nearest integer toward zero.", vectors=True, biu="x", f="trunc(x)")
