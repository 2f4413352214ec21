"""The assertions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ringway.array._base.ndarray import ndarray

__tracebackhide__ = True  # pytest then shows the caller's line.


def _on_host(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_on_host, value))
    return value.get() if isinstance(value, ndarray) else value


def _for_devices(assertion: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(assertion, assigned=("__name__", "__qualname__"), updated=())
    def compare(*args: Any, **kwargs: Any) -> Any:
        return assertion(*_on_host(args), **{name: _on_host(v) for name, v in kwargs.items()})

    compare.__doc__ = f"`numpy.testing.{assertion.__name__}`, for arrays on a device too."
    return compare


assert_allclose = _for_devices(np.testing.assert_allclose)
assert_array_almost_equal = _for_devices(np.testing.assert_array_almost_equal)
assert_array_almost_equal_nulp = _for_devices(np.testing.assert_array_almost_equal_nulp)
assert_array_less = _for_devices(np.testing.assert_array_less)
assert_array_max_ulp = _for_devices(np.testing.assert_array_max_ulp)


def assert_array_equal(
    actual: Any,
    desired: Any,
    err_msg: str = "",
    verbose: bool = True,
    *,
    strict: bool = False,
    strides_check: bool = False,
) -> None:
    """Assert equal shapes and elements; with `strict` dtypes, and with `strides_check` strides."""
    np.testing.assert_array_equal(
        _on_host(actual), _on_host(desired), err_msg, verbose, strict=strict
    )
    if strides_check and actual.strides != desired.strides:
        raise AssertionError(f"the strides {actual.strides} are not {desired.strides}\n{err_msg}")


def assert_array_list_equal(
    xlist: Sequence[Any], ylist: Sequence[Any], err_msg: str = "", verbose: bool = True
) -> None:
    """Assert that two lists, or two tuples, hold equal arrays."""
    if type(xlist) is not type(ylist) or len(xlist) != len(ylist):
        raise AssertionError(
            f"a {type(xlist).__name__} of {len(xlist)} is not a {type(ylist).__name__} of "
            f"{len(ylist)}\n{err_msg}"
        )
    for x, y in zip(xlist, ylist, strict=True):
        assert_array_equal(x, y, err_msg, verbose)
