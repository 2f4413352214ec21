"""Comparisons and extrema. Complex numbers are ordered by their real parts first."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ringway.array._base.dtypes import DType
from ringway.array._kernels.library import define
from ringway.array._kernels.map import Run
from ringway.array._math.ufunc import ufunc

__all__ = [
    "equal", "fmax", "fmin", "greater", "greater_equal", "less", "less_equal", "maximum", "minimum",
    "not_equal",
]  # fmt: skip


def _ordered(sign: str) -> str:
    return f"x.x == y.x ? x.y {sign} y.y : x.x {sign} y.x && x.y == x.y && y.y == y.y"


class _Comparison(ufunc):
    """Integers are compared exactly, even where no dtype holds both."""

    def __init__(self, name: str, sign: str, complexes: str = "") -> None:
        super().__init__(name, f"x {sign} y.", biuf=f"x {sign} y", c=complexes or _ordered(sign))
        self._mixed = {
            "iu": f"x < 0 ? 0 {sign} 1 : (ulong)x {sign} y",
            "ui": f"y < 0 ? 1 {sign} 0 : x {sign} (ulong)y",
        }

    def _compiled(self, args: Sequence[Any], loop: Sequence[DType], order: str) -> Run:
        if code := self._mixed.get(loop[0].kind + loop[1].kind):
            return self._planned(code, args, loop, order)
        usual = super()._compiled(args, loop, order)
        weak = [place for place in (0, 1) if isinstance(args[place], int)]
        if loop[0].kind not in "iu" or len(weak) != 1:
            return usual
        (place,), low, high = weak, np.iinfo(loop[0]).min, np.iinfo(loop[0]).max

        def run(args: Sequence[Any]) -> Any:
            if low <= args[place] <= high:
                return usual(args)
            args = [*args[:place], math.inf if args[place] > 0 else -math.inf, *args[place + 1 :]]
            return self._compiled(args, [np.dtype(np.float32)] * 2 + [loop[2]], order)(args)

        return run


equal = _Comparison("equal", "==", "all(x == y)")
not_equal = _Comparison("not_equal", "!=", "any(x != y)")
less = _Comparison("less", "<")
less_equal = _Comparison("less_equal", "<=")
greater = _Comparison("greater", ">")
greater_equal = _Comparison("greater_equal", ">=")

define("bool at_least(T x, T y)", biuf="return x >= y;", c=f"return {_ordered('>=')};")
define("T greater_of(T x, T y)", biufc="return (at_least<T>(x, y) | is_nan<T>(x)) ? x : y;")
define("T lesser_of(T x, T y)", biufc="return (at_least<T>(y, x) | is_nan<T>(x)) ? x : y;")

maximum = ufunc("maximum", "The greater, or any NaN.", biufc="greater_of<T>(x, y)")
minimum = ufunc("minimum", "The lesser, or any NaN.", biufc="lesser_of<T>(x, y)")
fmax = ufunc(
    "fmax", "The greater, ignoring a NaN.", biufc="(at_least<T>(x, y) | is_nan<T>(y)) ? x : y"
)
fmin = ufunc(
    "fmin", "The lesser, ignoring a NaN.", biufc="(at_least<T>(y, x) | is_nan<T>(y)) ? x : y"
)
