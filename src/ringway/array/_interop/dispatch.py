"""Take over a call of NumPy's that was given one of our arrays. None runs on the host."""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from ringway import array as cp
from ringway.array._base.ndarray import ndarray

_NUMPYS = (None, np.ndarray.__array_ufunc__)


def call_ufunc(
    ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    outputs = kwargs.get("out", ())
    if any(
        getattr(type(operand), "__array_ufunc__", None) not in (*_NUMPYS, ndarray.__array_ufunc__)
        for operand in (*inputs, *outputs)
    ):
        return NotImplemented
    name = ufunc.__name__
    if getattr(np, name, None) is not ufunc:
        raise _refusal(f"the ufunc {name}, which is not NumPy's own,")
    ours = _counterpart(f"numpy.{name}" if method == "__call__" else f"numpy.{name}.{method}")
    if len(outputs) == 1:
        kwargs["out"] = outputs[0]
    # NumPy makes an array of a scalar that it compares.
    return ours(*(x[()] if type(x) is np.ndarray and not x.ndim else x for x in inputs), **kwargs)


def call_function(
    like: ndarray,
    function: Callable[..., Any],
    types: Collection[type],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    if not all(issubclass(kind, ndarray | np.ndarray) for kind in types):
        return NotImplemented
    ours = _counterpart(f"{function.__module__}.{function.__name__}")
    with like.device:  # For NumPy's `like=`.
        return ours(*args, **kwargs)


@functools.cache
def _counterpart(name: str) -> Callable[..., Any]:
    package, *path = name.split(".")
    found: Any = cp if package == "numpy" else None
    for part in path:
        found = getattr(found, part, None)
    if not callable(found):
        raise _refusal(name)
    return found


def _refusal(name: str) -> TypeError:
    return TypeError(
        f"{name} has no counterpart in ringway.array, and an array never leaves its device "
        "unasked; call .get() to compute on the host"
    )
