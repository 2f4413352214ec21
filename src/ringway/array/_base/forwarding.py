"""Make an array's operators and methods out of the namespace's functions.

Those are built on the array, so they are looked up when called.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from ringway import array as cp

if TYPE_CHECKING:
    from ringway.array._base.ndarray import ndarray

    Operator = Callable[[ndarray, Any], ndarray]

_namespace = vars(cp)
# Beside arrays, an operator takes or refuses these, and leaves all else to the other operand.
# Left to a list, `==` would be False and `*` would repeat it.
HOST_OPERANDS = (int, float, complex, np.generic, np.ndarray, list, tuple)


def method(name: str) -> "Callable[..., Any]":
    def forward(self: "ndarray", *args: Any, **kwargs: Any) -> Any:
        return _namespace[name](self, *args, **kwargs)

    return _as_method(forward, name)


def position(name: str) -> "Callable[..., Any]":
    """As a method, `argmax` or `argmin` has `out` before `dtype`."""

    def forward(
        self: "ndarray",
        axis: Any = None,
        out: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
    ) -> Any:
        return _namespace[name](self, axis, dtype, out, keepdims)

    return _as_method(forward, name)


def _as_method(forward: "Callable[..., Any]", name: str) -> "Callable[..., Any]":
    forward.__name__, forward.__qualname__ = name, f"ndarray.{name}"
    forward.__doc__ = f"The function `{name}`, with this array as its first argument."
    return forward


def unary(name: str) -> "Callable[[ndarray], ndarray]":
    return lambda self: _namespace[name](self)


def binary(name: str) -> "Operator":
    return lambda self, other: _namespace[name]._operate(self, other)


def reflected(name: str) -> "Operator":
    return lambda self, other: _namespace[name]._operate(other, self)


def arithmetic(name: str) -> "tuple[Operator, Operator, Operator]":
    """An operator, its reflection, and its form in place."""

    def in_place(self: "ndarray", other: Any) -> Any:
        return _namespace[name]._update(self, other)

    return binary(name), reflected(name), in_place
