"""A ufunc: NumPy's rules for types, over a row of OpenCL C."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ringway.array._base import context
from ringway.array._base.dtypes import DType
from ringway.array._base.ndarray import ndarray
from ringway.array._kernels import library
from ringway.array._kernels.map import Map, Plan, context_among, refuse_unless_operand, remember


class ufunc:
    """An elementwise function that broadcasts its operands and promotes them as NumPy does."""

    __module__ = "ringway.array"

    def __init__(self, name: str, *, vectors: bool = False, **code: str) -> None:
        """`code` is an expression of `x` and `y` for each group of dtype kinds; `T` is x's type."""
        self.__name__ = name
        self._rules = getattr(np, name)
        self.nin, self.nout = self._rules.nin, self._rules.nout
        self._code, self._vectors = code, vectors
        self._maps: dict[DType, Map] = {}
        self._plans: dict[tuple[Any, ...], Plan] = {}

    def __repr__(self) -> str:
        return f"<ufunc {self.__name__!r}>"

    def __call__(
        self, *args: Any, out: Any = None, dtype: Any = None, casting: str = "same_kind"
    ) -> Any:
        if out is not None:
            args = (*args, *out) if isinstance(out, tuple) else (*args, out)
        key = (*[a._layout if isinstance(a, ndarray) else type(a) for a in args], dtype, casting)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._plan(args, dtype, casting)
            remember(self._plans, key, plan)
        return plan.run(args)

    def _operate(self, *args: Any) -> Any:
        """As an operator, which leaves what it does not know to the other operand."""
        for argument in args:
            if not isinstance(argument, (ndarray, int, float, complex, np.generic, np.ndarray)):
                return NotImplemented
        return self(*args)

    def _plan(self, args: Sequence[Any], dtype: Any, casting: str) -> Plan:
        inputs, outputs = args[: self.nin], [*args[self.nin :], *[None] * self.nout][: self.nout]
        for argument in inputs:
            refuse_unless_operand(self.__name__, argument)
        here = context_among(self.__name__, args) or context.current()
        given = [_promotes_as(a) for a in inputs] + [getattr(a, "dtype", None) for a in outputs]
        wanted = (None,) * self.nin + (None if dtype is None else here.explicit(dtype),) * self.nout
        loop = self._rules.resolve_dtypes(tuple(given), signature=wanted, casting=casting)
        loop = [here.implied(chosen) for chosen in loop]
        return Plan(
            self._map(loop[0]), args, {"T": loop[0], "Y": loop[self.nin - 1], "Z": loop[-1]}
        )

    def _map(self, dtype: DType) -> Map:
        if dtype not in self._maps:
            code = library.for_dtype(self._code, dtype)
            if code is None:
                raise TypeError(f"{self.__name__} is not defined for {dtype}")
            inputs = "T x, Y y" if self.nin == 2 else "T x"
            vectors = self._vectors and dtype.kind == "f"
            self._maps[dtype] = Map(self.__name__, inputs, "Z z", f"z = {code};", vectors=vectors)
        return self._maps[dtype]


def _promotes_as(operand: Any) -> Any:
    """Python's numbers give way to an array's dtype, and NumPy's do not."""
    if isinstance(operand, ndarray | np.generic):
        return operand.dtype
    if isinstance(operand, bool):
        return np.dtype(bool)
    return next(kind for kind in (int, float, complex) if isinstance(operand, kind))
