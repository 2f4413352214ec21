"""Host memory for transfers. It is ordinary memory: the driver pins what it needs."""

from collections.abc import Callable

import numpy as np

from ringway.array._namespace import publish

__all__ = ["PinnedMemoryPool", "alloc_pinned_memory", "set_pinned_memory_allocator"]


def alloc_pinned_memory(size: int) -> memoryview:
    """`size` bytes on the host, for `numpy.frombuffer`."""
    return np.empty(size, np.uint8).data


class PinnedMemoryPool:
    """A pool that keeps nothing, since the host's allocator is as quick."""

    malloc = staticmethod(alloc_pinned_memory)

    def n_free_blocks(self) -> int:
        return 0

    def free_all_blocks(self) -> None:
        pass


DEFAULT = PinnedMemoryPool()


def set_pinned_memory_allocator(allocator: Callable[[int], memoryview] | None = None) -> None:
    """A pool's `malloc` and None come to the same."""
    if allocator not in (None, alloc_pinned_memory):
        raise NotImplementedError(
            f"the allocator must be a PinnedMemoryPool's malloc or None, not {allocator!r}"
        )


publish(__name__)
