"""`fuse` and `memoize`."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

from ringway.array._base import context

_Function = Callable[..., Any]
_memos: "weakref.WeakSet[functools._lru_cache_wrapper[Any]]" = weakref.WeakSet()


def fuse(function: _Function | None = None, /, *, kernel_name: str | None = None) -> _Function:
    """Leave a function as it is. Its operations give the same result, in a launch each."""
    return fuse if function is None else function


def memoize(for_each_device: bool = False) -> Callable[[_Function], _Function]:
    """Remember a function's result for each set of arguments, and if asked, for each device."""

    def decorate(function: _Function) -> _Function:
        @functools.cache
        def memo(device: object, /, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

        @functools.wraps(function)
        def memoized(*args: Any, **kwargs: Any) -> Any:
            return memo(context.current() if for_each_device else None, *args, **kwargs)

        _memos.add(memo)
        return memoized

    return decorate


def clear_memo() -> None:
    """Forget all that `memoize` has remembered."""
    for memo in list(_memos):
        memo.cache_clear()
