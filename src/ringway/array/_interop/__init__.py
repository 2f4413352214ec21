"""Live beside NumPy, and in programs that were written for CuPy."""

from ringway.array._interop import dispatch as dispatch
from ringway.array._interop.decorators import clear_memo, fuse, memoize
from ringway.array._interop.probes import (
    get_array_module,
    get_default_memory_pool,
    get_default_pinned_memory_pool,
    is_available,
    show_config,
)

__all__ = [
    "clear_memo",
    "fuse",
    "get_array_module",
    "get_default_memory_pool",
    "get_default_pinned_memory_pool",
    "is_available",
    "memoize",
    "show_config",
]
