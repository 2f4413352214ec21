"""The memory pool."""

from collections.abc import Callable

from ringway.array._base import context, layout
from ringway.array._base.dtypes import BY_NAME
from ringway.array._base.pointer import MemoryPointer
from ringway.array._base.pool import OutOfMemoryError, Pool
from ringway.array._namespace import publish
from ringway.array.cuda.stream import Stream

__all__ = [
    "MemoryPointer",
    "MemoryPool",
    "OutOfMemoryError",
    "alloc",
    "get_allocator",
    "set_allocator",
]

_Allocator = Callable[[int], MemoryPointer]


def alloc(size: int) -> MemoryPointer:
    """At least `size` bytes on the current device."""
    here = context.current()
    held = layout.dense(here, BY_NAME["uint8"], layout.checked_shape(size)).bytes_to_hold
    return MemoryPointer(here.pool.take(held, here.thread.lane), 0, here)


class MemoryPool:
    """The current device's pool. Each device has one, which all these objects show."""

    def __init__(self, allocator: None = None) -> None:
        if allocator is not None:
            raise NotImplementedError(
                f"a pool takes its memory from the OpenCL driver, and not from {allocator!r}"
            )

    malloc = staticmethod(alloc)

    def total_bytes(self) -> int:
        """All that the pool has taken from the driver."""
        return context.current().pool.total

    def free_bytes(self) -> int:
        """What it keeps for later arrays."""
        return context.current().pool.spare_bytes()

    def used_bytes(self) -> int:
        """What arrays hold."""
        return self.total_bytes() - self.free_bytes()

    def n_free_blocks(self) -> int:
        """The number of buffers that it keeps."""
        return context.current().pool.spare_buffers()

    def free_all_blocks(self, stream: Stream | None = None) -> None:
        """Give the driver back what is kept, or only what is kept for one stream."""
        here, lane = (context.current(), None) if stream is None else stream._place()
        here.pool.empty(lane)

    def get_limit(self) -> int:
        """The most bytes that it may take, or 0 for all that the device has."""
        return context.current().pool.limit

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        """In bytes, or as a fraction of the device's memory. 0 lifts the limit."""
        here = context.current()
        if fraction is not None:
            if size is not None:
                raise ValueError("a limit is a size or a fraction, and both were given")
            if not 0 <= fraction <= 1:
                raise ValueError(f"a limit's fraction must be from 0 to 1, not {fraction}")
            size = int(fraction * here.abilities.memory)
        if size is not None and size < 0:
            raise ValueError(f"a limit must be 0 bytes or more, not {size}")
        here.pool.limit = int(size or 0)


DEFAULT = MemoryPool()


def set_allocator(allocator: _Allocator | None = None) -> None:
    """A pool's `malloc` keeps freed memory for later arrays, as at the start. None does not."""
    if allocator not in (None, alloc):
        raise NotImplementedError(
            f"the allocator must be a MemoryPool's malloc or None, not {allocator!r}"
        )
    Pool.keeps = allocator is not None
    if not Pool.keeps:
        for here in context.opened():
            here.pool.empty()


def get_allocator() -> _Allocator | None:
    """What `set_allocator` was last given."""
    return alloc if Pool.keeps else None


publish(__name__)
