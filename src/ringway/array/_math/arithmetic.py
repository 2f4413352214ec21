"""Arithmetic."""

from ringway.array._math.ufunc import ufunc

add = ufunc("add", biufc="plus<T>(x, y)")
multiply = ufunc("multiply", biufc="times<T>(x, y)")
exp = ufunc("exp", f="exp(x)", vectors=True)
