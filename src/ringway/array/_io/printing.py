"""Arrays as text, in NumPy's formats."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ringway.array._base.ndarray import ndarray


def _on_host(given: Any) -> Any:
    return given.get() if isinstance(given, ndarray) else given


def _printer(show: Callable[..., str]) -> Callable[..., str]:
    def printer(*args: Any, **kwargs: Any) -> str:
        return show(*map(_on_host, args), **{name: _on_host(x) for name, x in kwargs.items()})

    printer.__name__ = printer.__qualname__ = show.__name__
    printer.__doc__ = f"What `numpy.{show.__name__}` gives for the same values."
    return printer


array2string = _printer(np.array2string)
array_repr = _printer(np.array_repr)
array_str = _printer(np.array_str)
format_float_positional = _printer(np.format_float_positional)
format_float_scientific = _printer(np.format_float_scientific)
