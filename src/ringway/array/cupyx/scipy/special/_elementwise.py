"""Special functions as ufuncs."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringway.array._base.dtypes import DType
from ringway.array._math.ufunc import promotes_as, ufunc


class _Special(ufunc):
    """Follows the rules of one of NumPy's ufuncs on real floats, but never chooses float16."""

    __module__ = "ringway.array.cupyx.scipy.special"

    def __init__(self, name: str, doc: str, code: str, inputs: int = 1) -> None:
        super().__init__("cbrt" if inputs == 1 else "arctan2", doc, f=code)
        self.__name__ = self.name = name

    @property
    def types(self) -> list[str]:
        return [f"{code * self.nin}->{code}" for code in "fd"]

    def _loop(self, args: Sequence[Any], dtype: Any, casting: str) -> list[DType]:
        given = [promotes_as(a) for a in args[: self.nin] if hasattr(a, "real")]
        if any(np.dtype(kind).kind == "c" for kind in given):
            raise TypeError(f"{self.__name__} needs real numbers, not complex ones")
        loop = super()._loop(args, dtype, casting)
        if dtype is not None or loop[0] != np.float16:
            return loop
        return [np.dtype(np.float32)] * self.nargs


erf = _Special("erf", "The error function.", "erf(x)")
erfc = _Special("erfc", "1 - erf(x), accurate for large x.", "erfc(x)")
ndtr = _Special(
    "ndtr", "The standard normal distribution's function.", "erfc(-x * sqrt((T)0.5f)) / 2"
)
gamma = _Special("gamma", "The gamma function.", "x == 0 ? copysign((T)INFINITY, x) : tgamma(x)")
gammaln = _Special("gammaln", "log(abs(gamma(x))).", "isinf(x) ? x : lgamma(x)")
expit = _Special("expit", "1 / (1 + exp(-x)).", "1 / (1 + exp(-x))")
logit = _Special(
    "logit",
    "log(x / (1 - x)).",
    "fabs(x - 0.5f) < 0.25f ? log1p((2 * x - 1) / (1 - x)) : log(x / (1 - x))",
)
xlogy = _Special("xlogy", "x * log(y), or 0 where x is.", "x == 0 && y == y ? 0 : x * log(y)", 2)
