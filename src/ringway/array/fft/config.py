"""The current device's cache of plans."""

from ringway.array._base import context
from ringway.array._namespace import publish
from ringway.array.fft import _cache

__all__ = [
    "clear_plan_cache",
    "get_plan_cache",
    "get_plan_cache_max_memsize",
    "get_plan_cache_size",
    "set_plan_cache_max_memsize",
    "set_plan_cache_size",
    "show_plan_cache_info",
]


def get_plan_cache() -> _cache.PlanCache:
    """The cache itself."""
    return _cache.of(context.current())


def clear_plan_cache() -> None:
    """Return every plan's tables to the pool."""
    get_plan_cache().clear()


def get_plan_cache_size() -> int:
    """How many plans it may hold, or -1 for any number."""
    return get_plan_cache().get_size()


def set_plan_cache_size(size: int) -> None:
    """Hold at most this many plans, or with -1 any number."""
    get_plan_cache().set_size(size)


def get_plan_cache_max_memsize() -> int:
    """How many bytes its plans may hold, or -1 for any number."""
    return get_plan_cache().get_memsize()


def set_plan_cache_max_memsize(size: int) -> None:
    """Hold at most this many bytes, or with -1 any number."""
    get_plan_cache().set_memsize(size)


def show_plan_cache_info() -> None:
    """Print what it holds, and its limits."""
    get_plan_cache().show_info()


publish(__name__)
